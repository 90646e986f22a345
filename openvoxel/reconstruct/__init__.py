"""Views to voxels."""
