"""Painted spheres, boxes and cones, and an exact ray caster for them that shares nothing with the kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from openvoxel.geometry.camera import Camera

Color = tuple[float, float, float]
Paint = Callable[[np.ndarray], np.ndarray]  # [P, 3] points of the unit shape to [P, 3] colours
# From an origin [3] and directions [R, 3] to the first hit's distance [R] (inf = none) and normal [R, 3].
Shape = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

TOWARDS_LIGHT = np.array([0.35, -0.45, 0.82])


def _quadric(origin: np.ndarray, rays: np.ndarray, squares: np.ndarray, constant: float) -> np.ndarray:
    """Where rays enter the solid ``sum(squares * p^2) <= constant``; NaN where they miss it."""
    a, b, c = rays**2 @ squares, rays @ (squares * origin), origin**2 @ squares - constant
    return (-b - np.sqrt(b * b - a * c)) / a


def sphere(origin: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distance = _quadric(origin, rays, np.ones(3), 1)
    return np.where(distance > 0, distance, np.inf), origin + rays * distance[:, None]


def box(origin: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    facing = -np.copysign(1, rays)
    entries, exits = (facing - origin) / rays, (-facing - origin) / rays
    distance = entries.max(axis=1)
    hit = (distance > 0) & (distance <= exits.min(axis=1))
    return np.where(hit, distance, np.inf), facing * (entries == distance[:, None])


def cone(top_radius: float) -> Shape:
    """Radius 1 at z = -1 and ``top_radius`` at z = 1, closed at the top."""
    slope, waist = (top_radius - 1) / 2, (top_radius + 1) / 2
    apex = np.array([0, 0, -waist / slope if slope else 0])
    squares = np.array([1, 1, -slope * slope])

    def intersect(origin: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        wall = _quadric(origin - apex, rays, squares, 0 if slope else 1)
        on_wall = origin + rays * wall[:, None]
        wall = np.where((wall > 0) & (np.abs(on_wall[:, 2]) <= 1), wall, np.inf)
        lid = (1 - origin[2]) / rays[:, 2]
        on_lid = (lid > 0) & (np.hypot(*(origin + rays * lid[:, None])[:, :2].T) <= top_radius) & (lid < wall)
        return np.where(on_lid, lid, wall), np.where(on_lid[:, None], [0, 0, 1], (on_wall - apex) * squares)

    return intersect


cylinder = cone(1)


@dataclass(frozen=True)
class Part:
    shape: Shape
    center: Sequence[float]
    radii: Sequence[float]
    paint: Color | Paint
    gloss: float = 0.0
    rotation: np.ndarray = field(default_factory=lambda: np.eye(3))


@dataclass(frozen=True)
class Shot:
    color: np.ndarray  # [H, W, 3] in 0..1
    depth: np.ndarray  # [H, W] along z, 0 = nothing
    ids: np.ndarray  # [H, W] 1 + the index of the thing, 0 = nothing


def cast(things: Sequence[Sequence[Part]], camera: Camera) -> Shot:
    rays = camera.rays().reshape(-1, 3)
    units = rays / np.linalg.norm(rays, axis=1, keepdims=True)
    depth, ids = np.full(len(rays), np.inf), np.zeros(len(rays), np.int32)
    color = np.full((len(rays), 3), 0.85)
    for number, parts in enumerate(things, 1):
        for part in parts:
            towards = np.subtract(part.center, camera.position)
            near = np.flatnonzero(towards @ towards - (units @ towards) ** 2 <= np.square(part.radii).sum())
            unit_from_world = part.rotation.T / np.array(part.radii)[:, None]
            origin, local_rays = unit_from_world @ -towards, rays[near] @ unit_from_world.T
            with np.errstate(invalid="ignore", divide="ignore"):
                distance, normal = part.shape(origin, local_rays)
            first = distance < depth[near]
            pixels, distance = near[first], distance[first]
            points = origin + local_rays[first] * distance[:, None]
            albedo = part.paint(points) if callable(part.paint) else np.array(part.paint)
            color[pixels] = _shade(albedo, normal[first] @ unit_from_world, units[pixels], part.gloss)
            depth[pixels], ids[pixels] = distance, number
    shape = (camera.height, camera.width)
    return Shot(color.reshape(*shape, 3), np.where(ids > 0, depth, 0).reshape(shape), ids.reshape(shape))


def _shade(albedo: np.ndarray, normal: np.ndarray, ray: np.ndarray, gloss: float) -> np.ndarray:
    normal = normal / np.linalg.norm(normal, axis=1, keepdims=True)
    mirrored = ray - 2 * (ray * normal).sum(axis=1, keepdims=True) * normal
    highlight = gloss * (mirrored @ TOWARDS_LIGHT).clip(0) ** 30
    return (albedo * (0.68 + 0.32 * normal @ TOWARDS_LIGHT)[:, None] + highlight[:, None]).clip(0, 1)
