"""The model prompts, installed as ``openvoxel.prompts``."""
