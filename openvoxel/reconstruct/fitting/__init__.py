"""Fits voxels to photos."""
