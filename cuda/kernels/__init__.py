"""The kernel source, installed as ``openvoxel.kernels`` so that NVRTC can compile it."""
