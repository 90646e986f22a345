"""Frames to keyframes, and each keyframe to its nested masks."""
