"""Everyday things built from shapes, in metres, each standing on z = 0 around the origin."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from openvoxel.synthetic.shapes import Color, Part, box, cone, cylinder, sphere

TABLE_HEIGHT = 0.72


@dataclass(frozen=True)
class Thing:
    name: str
    description: str
    parts: list[Part]

    def placed(self, position: np.ndarray, degrees: float) -> Thing:
        turn = _turn("z", degrees)
        parts = [
            replace(part, center=turn @ part.center + position, rotation=turn @ part.rotation)
            for part in self.parts
        ]
        return replace(self, parts=parts)

    def distance_from(self, place: np.ndarray, above: float = -np.inf, below: float = np.inf) -> float:
        """Seen from above, from x and y to its upright parts that reach between these heights."""
        distances = [np.inf]
        for part in self.parts:
            if part.center[2] + part.radii[2] > above and part.center[2] - part.radii[2] < below:
                offset = np.abs((place - part.center[:2]) @ part.rotation[:2, :2])
                beyond = (
                    offset - part.radii[:2]
                    if part.shape is box
                    else [np.hypot(*offset) - min(part.radii[:2])]
                )
                distances.append(float(np.linalg.norm(np.clip(beyond, 0, None))))
        return min(distances)


def _turn(axes: str, degrees: float | list[float]) -> np.ndarray:
    return Rotation.from_euler(axes, degrees, degrees=True).as_matrix()


def _mix(first: Color, second: Color, share: np.ndarray) -> np.ndarray:
    share = np.clip(share, 0, 1).astype(float)[:, None]
    return (1 - share) * first + share * second


def _ball(center: tuple[float, float, float], radius: float, color: Color) -> Part:
    return Part(sphere, center, (radius,) * 3, color)


def floor() -> Thing:
    return Thing("floor", "the ground", [Part(box, (0, 0, -0.01), (1.5, 1.5, 0.01), (0.55, 0.58, 0.62))])


def table() -> Thing:
    def wood(p: np.ndarray) -> np.ndarray:
        grain = np.sin(70 * p[:, 1] + 2 * np.sin(4 * p[:, 0] + 9 * p[:, 1])) + np.sin(23 * p[:, 1])
        return _mix((0.72, 0.53, 0.33), (0.62, 0.43, 0.25), 0.5 + grain / 4)

    top = Part(box, (0, 0, TABLE_HEIGHT - 0.02), (0.62, 0.44, 0.02), wood)
    legs = [
        Part(box, (x, y, 0.34), (0.03, 0.03, 0.34), (0.62, 0.43, 0.25))
        for x in (-0.55, 0.55)
        for y in (-0.37, 0.37)
    ]
    return Thing("wooden table", "a piece of furniture to eat at", [top, *legs])


def apple() -> Thing:
    def skin(p: np.ndarray) -> np.ndarray:
        streaks = 0.12 * np.sin(17 * np.arctan2(p[:, 1], p[:, 0])) * p[:, 2]
        return _mix((0.8, 0.07, 0.08), (0.85, 0.6, 0.15), streaks + 5 * (p[:, 2] - 0.85).clip(0))

    lobes = [
        Part(sphere, (0.009 * np.cos(a), 0.009 * np.sin(a), 0.046), (0.043, 0.043, 0.046), skin, 0.35)
        for a in np.linspace(0, 2 * np.pi, 5, endpoint=False)
    ]
    stem = Part(cylinder, (0, 0, 0.1), (0.003, 0.003, 0.014), (0.3, 0.18, 0.08))
    leaf = Part(sphere, (0.02, 0, 0.107), (0.021, 0.011, 0.003), (0.2, 0.55, 0.15), rotation=_turn("y", -25))
    return Thing("red apple", "a round fruit that grows on trees", [*lobes, stem, leaf])


def banana() -> Thing:
    parts = []
    for along in np.linspace(-1, 1, 45):
        center = (0.13 * np.sin(0.95 * along), 0.13 * np.cos(0.95 * along) - 0.1, 0.022)
        color = (0.3, 0.22, 0.08) if abs(along) > 0.96 else (0.97, 0.83, 0.18)
        parts.append(_ball(center, 0.022 * (1 - 0.7 * along**4), color))
    return Thing("banana", "a long curved fruit that you peel", parts)


def mug() -> Thing:
    blue = (0.12, 0.3, 0.78)

    def glaze(p: np.ndarray) -> np.ndarray:
        return _mix(blue, (0.22, 0.11, 0.04), (p[:, 2] > 0.999) & (np.hypot(p[:, 0], p[:, 1]) < 0.85))

    handle = [
        _ball((0.048 + 0.036 * np.cos(a), 0, 0.058 + 0.035 * np.sin(a)), 0.009, blue)
        for a in np.linspace(-np.pi / 2, np.pi / 2, 20)
    ]
    body = Part(cylinder, (0, 0, 0.056), (0.05, 0.05, 0.056), glaze, 0.3)
    return Thing("blue mug", "something to drink coffee from", [body, *handle])


def bottle() -> Thing:
    green = (0.08, 0.42, 0.16)

    def labelled(p: np.ndarray) -> np.ndarray:
        return _mix(green, (0.93, 0.9, 0.78), np.abs(p[:, 2]) < 0.4)

    parts = [
        Part(cylinder, (0, 0, 0.075), (0.04, 0.04, 0.075), labelled, 0.5),
        Part(sphere, (0, 0, 0.15), (0.04, 0.04, 0.05), green, 0.5),
        Part(cylinder, (0, 0, 0.225), (0.015, 0.015, 0.04), green, 0.5),
        Part(cylinder, (0, 0, 0.27), (0.016, 0.016, 0.008), (0.7, 0.55, 0.15), 0.5),
    ]
    return Thing("green bottle", "a glass container for wine", parts)


def basketball() -> Thing:
    def seams(p: np.ndarray) -> np.ndarray:
        across = np.minimum(np.abs(p[:, [0, 2]]).min(axis=1), np.abs(np.abs(p[:, 0]) - 0.7))
        return _mix((0.9, 0.42, 0.1), (0.08, 0.05, 0.04), across < 0.025)

    ball = Part(sphere, (0, 0, 0.085), (0.085,) * 3, seams, 0.1, _turn("xy", [30, 20]))
    return Thing("basketball", "what players throw through a hoop", [ball])


def die() -> Thing:
    def pips(p: np.ndarray) -> np.ndarray:
        axis = np.abs(p).argmax(axis=1)
        u, v = (p[np.arange(len(p)), (axis + turn) % 3] for turn in (1, 2))
        corner, middle = np.hypot(np.abs(u) - 0.5, np.abs(v) - 0.5) < 0.19, np.hypot(u, v) < 0.19
        return _mix(
            (1, 1, 0.98), (0.05, 0.05, 0.05), corner & ((axis != 0) | (u * v > 0)) | middle & (axis != 1)
        )

    return Thing(
        "white die", "a cube that is rolled in board games", [Part(box, (0, 0, 0.04), (0.04,) * 3, pips)]
    )


def plant() -> Thing:
    def clay(p: np.ndarray) -> np.ndarray:
        return _mix((0.75, 0.36, 0.22), (0.2, 0.13, 0.08), (p[:, 2] > 0.999) & (np.hypot(*p[:, :2].T) < 1.25))

    parts = [Part(cone(1.4), (0, 0, 0.045), (0.04, 0.04, 0.045), clay)]
    for leaf in range(13):
        turn = _turn("yz", [-85 + 4.5 * leaf, 137.5 * leaf])
        center = turn @ [0.06, 0, 0] + [0, 0, 0.085]
        parts.append(
            Part(sphere, center, (0.068, 0.02, 0.007), (0.15, 0.45 + leaf % 3 / 12, 0.16), 0.1, turn)
        )
    return Thing("potted plant", "something that needs watering", parts)


def table_things() -> list[Thing]:
    return [apple(), banana(), mug(), bottle(), basketball(), die(), plant()]
