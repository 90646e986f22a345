"""The profiles, installed as ``openvoxel.configs``."""
