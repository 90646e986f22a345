"""Furniture of random proportions, in metres. Each stands on z = 0 around the origin and faces along -y."""

from __future__ import annotations

from itertools import product

import numpy as np
from numpy.random import Generator

from openvoxel.synthetic.shapes import Color, Part, box, cone, cylinder, sphere
from openvoxel.synthetic.things import Thing

WOOD, DARK_WOOD, WHITE = (0.7, 0.52, 0.32), (0.4, 0.27, 0.17), (0.92, 0.92, 0.9)


def slab(x: float, y: float, bottom: float, size: tuple[float, float, float], color: Color) -> Part:
    return Part(box, (x, y, bottom + size[2] / 2), np.divide(size, 2).tolist(), color)


def _legs(width: float, depth: float, height: float, side: float, color: Color) -> list[Part]:
    places = product((-width / 2 + side, width / 2 - side), (-depth / 2 + side, depth / 2 - side))
    return [slab(x, y, 0, (side, side, height), color) for x, y in places]


def table(random: Generator) -> Thing:
    width, depth, height = random.uniform((1.1, 0.7, 0.7), (1.5, 0.9, 0.76))
    top = slab(0, 0, height - 0.05, (width, depth, 0.05), WOOD)
    return Thing("table", "", [top, *_legs(width, depth, height - 0.05, 0.07, WOOD)])


def chair(random: Generator) -> Thing:
    side, seat, height = random.uniform((0.42, 0.43, 0.88), (0.48, 0.47, 1.0))
    rear = side / 2 - 0.025
    posts = [slab(x, rear, seat, (0.05, 0.05, height - seat), DARK_WOOD) for x in (-rear, rear)]
    rails = [slab(0, rear, height - drop, (side, 0.04, 0.1), DARK_WOOD) for drop in (0.1, 0.28)]
    base = [slab(0, 0, seat - 0.05, (side, side, 0.05), DARK_WOOD), *_legs(side, side, seat, 0.05, DARK_WOOD)]
    return Thing("chair", "", base + posts + rails)


def sofa(random: Generator) -> Thing:
    width, cloth = random.uniform(1.7, 2.1), (0.25, 0.35, 0.55)
    parts = [slab(0, 0, 0.05, (width, 0.85, 0.25), cloth), slab(0, 0.33, 0.3, (width, 0.19, 0.52), cloth)]
    parts += [slab(side * (width / 2 - 0.1), 0, 0.3, (0.2, 0.85, 0.3), cloth) for side in (-1, 1)]
    seat = (width - 0.4) / 3
    for x in (-seat, 0, seat):
        parts.append(slab(x, -0.1, 0.3, (seat - 0.04, 0.68, 0.14), cloth))
        parts.append(Part(sphere, (x, 0.2, 0.66), (0.56 * seat, 0.12, 0.25), cloth))
    return Thing("sofa", "", parts)


def bed(random: Generator) -> Thing:
    width = random.uniform(1.3, 1.6)
    parts = [
        slab(0, 0, 0.08, (width + 0.08, 2.05, 0.22), WOOD),
        slab(0, 0, 0.3, (width, 1.95, 0.22), WHITE),
        slab(0, -0.25, 0.35, (width + 0.05, 1.5, 0.21), (0.6, 0.25, 0.25)),
        slab(0, 1.0, 0, (width + 0.08, 0.06, 1.05), WOOD),
    ]
    pillows = [
        Part(sphere, (x * width, 0.72, 0.57), (0.23 * width, 0.22, 0.09), WHITE) for x in (-0.24, 0.24)
    ]
    return Thing("bed", "", parts + pillows)


def cabinet(random: Generator) -> Thing:
    doors, height = int(random.integers(2, 4)), random.uniform(0.85, 1.3)
    parts = [slab(0, 0, 0, (0.45 * doors, 0.45, height), WHITE)]
    parts.append(slab(0, -0.02, height, (0.45 * doors + 0.04, 0.5, 0.03), WOOD))
    for x in 0.45 * (np.arange(doors) - (doors - 1) / 2):
        parts.append(slab(x, -0.24, 0.1, (0.4, 0.03, height - 0.15), WHITE))
        parts.append(slab(x, -0.27, height - 0.2, (0.16, 0.04, 0.03), DARK_WOOD))
    return Thing("cabinet", "", parts)


def bookshelf(random: Generator) -> Thing:
    width, boards = random.uniform(0.8, 1.1), int(random.integers(4, 6))
    height = 0.36 * boards + 0.04
    parts = [slab(side * width / 2, 0, 0, (0.04, 0.34, height), WOOD) for side in (-1, 1)]
    parts += [slab(0, 0, 0.36 * level, (width, 0.34, 0.04), WOOD) for level in range(boards + 1)]
    parts.append(slab(0, 0.16, 0, (width, 0.02, height), WOOD))
    for level in range(boards):
        for x in np.arange(0.06 - width / 2, random.uniform(0, width / 2 - 0.05), 0.06):
            depth, tall, red, green, blue = random.uniform((0.15, 0.18, 0, 0, 0), (0.27, 0.28, 0.8, 0.8, 0.8))
            parts.append(
                slab(x, 0.15 - depth / 2, 0.36 * level + 0.04, (0.05, depth, tall), (red, green, blue))
            )
    return Thing("bookshelf", "", parts)


def lamp(random: Generator) -> Thing:
    height = random.uniform(1.2, 1.45)
    parts = [
        Part(cylinder, (0, 0, 0.02), (0.17, 0.17, 0.02), DARK_WOOD),
        Part(cylinder, (0, 0, height / 2), (0.025, 0.025, height / 2), DARK_WOOD),
        Part(cone(0.6), (0, 0, height + 0.1), (0.24, 0.24, 0.15), (0.95, 0.88, 0.65)),
    ]
    return Thing("lamp", "", parts)


AGAINST_WALLS = (bed, sofa, cabinet, bookshelf, lamp)
