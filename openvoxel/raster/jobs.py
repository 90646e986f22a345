"""The structs of cuda/kernels/jobs.h, which the CPU extension and CUDA both take by value."""

from ctypes import Structure, c_float, c_int, c_void_p

MAX_CHANNELS = 4
PLANES = 7


class Voxels(Structure):
    _fields_ = (
        ("children", c_void_p),
        ("corner_rows", c_void_p),
        ("density", c_void_p),
        ("corners", c_void_p),
        ("sh0", c_void_p),
        ("shs", c_void_p),
        ("sh_stored", c_int),
        ("sh_degree", c_int),
        ("samples", c_int),
        ("extent", c_float),
        ("density_scale", c_float),
        ("near_plane", c_float),
    )


class Viewpoint(Structure):
    _fields_ = (
        ("rays", c_void_p),
        ("rotation", c_float * 9),
        ("root_centre", c_float * 3),
        ("fx", c_float),
        ("fy", c_float),
        ("cx", c_float),
        ("cy", c_float),
        ("width", c_int),
        ("height", c_int),
    )


class RenderJob(Structure):
    _fields_ = (
        ("voxels", Voxels),
        ("camera", Viewpoint),
        ("transmittance", c_void_p),
        ("mean_depth", c_void_p),
        ("voxel", c_void_p),
        ("color", c_void_p),
        ("median_depth", c_void_p),
        ("normal", c_void_p),
    )


class LiftJob(Structure):
    _fields_ = (
        ("voxels", Voxels),
        ("camera", Viewpoint),
        ("labels", c_void_p),
        ("values", c_void_p),
        ("keys", c_void_p),
        ("sums", c_void_p),
        ("overflow", c_void_p),
        ("slots", c_int),
        ("channels", c_int),
        ("value_scale", c_float),
        ("fixed_point_one", c_float),
    )


class ShadeJob(Structure):
    _fields_ = (
        ("voxels", Voxels),
        ("camera", Viewpoint),
        ("planes", c_void_p),
        ("peaks", c_void_p),
        ("fixed_point_one", c_float),
    )


class GradientJob(Structure):
    _fields_ = (
        ("voxels", Voxels),
        ("camera", Viewpoint),
        ("planes", c_void_p),
        ("upstream", c_void_p),
        ("by_density", c_void_p),
        ("by_voxel", c_void_p),
        ("fixed_point_one", c_float),
    )


Job = RenderJob | LiftJob | ShadeJob | GradientJob
