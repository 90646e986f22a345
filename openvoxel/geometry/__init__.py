"""Cameras, transforms and boxes: plain values, no I/O."""
