"""Masks to groups of voxels."""
