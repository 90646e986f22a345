"""The structs of cuda/kernels/jobs.h, which the CPU extension and CUDA both take by value."""

from __future__ import annotations

from collections.abc import Callable
from ctypes import Structure, c_float, c_int, c_void_p

from torch import Tensor

from openvoxel.geometry.camera import Camera

MAX_CHANNELS = 4
PLANES = 7
FOOTPRINT_WORDS = 16
TILE = 16  # the side of a tile of the Gaussian kernels, in pixels
TILE_SHIFT = 39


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


class LiftTable(Structure):
    _fields_ = (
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


class LiftJob(Structure):
    _fields_ = (("voxels", Voxels), ("camera", Viewpoint), ("table", LiftTable))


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


class DescentJob(Structure):
    _fields_ = (
        ("by_density", c_void_p),
        ("by_voxel", c_void_p),
        ("unit", c_void_p),
        ("centres", c_void_p),
        ("density", c_void_p),
        ("sh0", c_void_p),
        ("shs", c_void_p),
        ("density_squares", c_void_p),
        ("color_squares", c_void_p),
        ("priority", c_void_p),
        ("eye", c_float * 3),
        ("density_rate", c_float),
        ("sh0_rate", c_float),
        ("shs_rate", c_float),
        ("square_gain", c_float),
        ("square_scale", c_float),
        ("epsilon", c_float),
        ("sh_stored", c_int),
        ("sh_degree", c_int),
        ("voxels", c_int),
        ("count", c_int),
    )


class Gaussians(Structure):
    _fields_ = (
        ("means", c_void_p),
        ("scales", c_void_p),
        ("rotations", c_void_p),
        ("opacities", c_void_p),
        ("sh0", c_void_p),
        ("sh_rest", c_void_p),
        ("sh_stored", c_int),
        ("sh_degree", c_int),
        ("antialiased", c_int),
        ("near_plane", c_float),
        ("eye", c_float * 6),
    )


class ProjectJob(Structure):
    _fields_ = (
        ("gaussians", Gaussians),
        ("camera", Viewpoint),
        ("footprints", c_void_p),
        ("keys", c_void_p),
        ("tiles", c_void_p),
        ("count", c_int),
    )


class PairJob(Structure):
    _fields_ = (
        ("footprints", c_void_p),
        ("order", c_void_p),
        ("first", c_void_p),
        ("pairs", c_void_p),
        ("tile_columns", c_int),
        ("count", c_int),
    )


class BlendJob(Structure):
    _fields_ = (
        ("gaussians", Gaussians),
        ("camera", Viewpoint),
        ("footprints", c_void_p),
        ("order", c_void_p),
        ("pairs", c_void_p),
        ("starts", c_void_p),
        ("light", c_void_p),
        ("color", c_void_p),
        ("depth", c_void_p),
        ("gaussian", c_void_p),
        ("table", LiftTable),
    )


class IntegrateJob(Structure):
    _fields_ = (
        ("keys", c_void_p),
        ("since", c_void_p),
        ("sums", c_void_p),
        ("weights", c_void_p),
        ("rows", c_void_p),
        ("depth", c_void_p),
        ("pixel_from_lattice", c_float * 9),
        ("eye", c_float * 6),
        ("truncation", c_float),
        ("min_truncation", c_float),
        ("trust", c_float),
        ("free_space_weight", c_float),
        ("outdated_weight", c_float),
        ("time", c_int),
        ("width", c_int),
        ("height", c_int),
        ("count", c_int),
    )


VoxelJob = RenderJob | LiftJob | ShadeJob | GradientJob
RowJob = DescentJob | ProjectJob | PairJob | IntegrateJob  # a thread takes one of their ``count`` rows
Job = VoxelJob | BlendJob | RowJob
Launch = Callable[[str, Job], None]  # runs the kernel of that name


def addresses(**tensors: Tensor) -> dict[str, int]:
    """For the fields of a job, which does not keep the tensors alive."""
    return {name: tensor.data_ptr() for name, tensor in tensors.items()}


def viewpoint(camera: Camera) -> Viewpoint:
    """The camera's turn and its pinhole. A lens's rays and the octree's place are left to the caller."""
    intrinsics = {name: getattr(camera, name) for name in ("fx", "fy", "cx", "cy", "width", "height")}
    return Viewpoint(rotation=tuple(camera.rotation.ravel()), **intrinsics)
