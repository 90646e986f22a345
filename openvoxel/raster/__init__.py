"""Renders voxels to pixels and lifts pixels into voxels."""
