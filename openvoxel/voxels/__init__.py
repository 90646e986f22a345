"""The sparse voxel octree."""
