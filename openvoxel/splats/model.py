"""The model of 3D Gaussian splatting."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import expit, sph_harm_y

from openvoxel.geometry.transform import moved
from openvoxel.voxels.harmonics import SH_CONSTANT

# The coefficients of a colour channel above degree 0, for each degree.
REST_COUNTS = (0, 3, 8, 15, 24)


@dataclass(frozen=True, eq=False)
class Gaussians:
    """A splat, in float32 arrays with the values that the original trainer's PLY holds.

    Kerbl et al., "3D Gaussian Splatting", https://arxiv.org/abs/2308.04079. Rows keep their file's order,
    so a row may hold numbers that cannot be drawn: see :meth:`drawable`.

    Attributes:
        means: [N, 3] centres in the world.
        log_scales: [N, 3] logarithms of the standard deviations along a Gaussian's own axes.
        rotations: [N, 4] quaternions w, x, y, z of any length, from those axes to the world's.
        opacity_logits: [N] opacities before the sigmoid.
        sh0: [N, 3] spherical harmonics of degree 0, for red, green and blue.
        sh_rest: [N, K, 3] those of higher degrees. K is 0, 3, 8, 15 or 24.
        antialiased: The splat was trained to grow fainter by as much as the low-pass filter widens it.
    """

    means: np.ndarray
    log_scales: np.ndarray
    rotations: np.ndarray
    opacity_logits: np.ndarray
    sh0: np.ndarray
    sh_rest: np.ndarray
    antialiased: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        count, rest = len(self.means), np.shape(self.sh_rest)[1:2]
        if not rest or rest[0] not in REST_COUNTS:
            raise ValueError(f"sh_rest must be [N, K, 3], with K one of {REST_COUNTS}")
        rows = {"rotations": (4,), "opacity_logits": (), "sh_rest": (*rest, 3)}
        for name, values in self.arrays().items():
            if np.shape(values) != (shape := (count, *rows.get(name, (3,)))):
                raise ValueError(f"{name} must have the shape {shape}, not {np.shape(values)}")
            object.__setattr__(self, name, np.require(values, np.float32, ("C", "W", "A")))

    def __len__(self) -> int:
        return len(self.means)

    @property
    def sh_degree(self) -> int:
        return REST_COUNTS.index(self.sh_rest.shape[1])

    def arrays(self) -> dict[str, np.ndarray]:
        return {item.name: getattr(self, item.name) for item in fields(self) if not item.kw_only}

    def select(self, rows: np.ndarray | slice) -> Gaussians:
        """The Gaussians at ``rows``: indices, a slice, or [N] bool."""
        return replace(self, **{name: values[rows] for name, values in self.arrays().items()})  # type: ignore[arg-type]

    def transformed(self, new_from_old: np.ndarray) -> Gaussians:
        """The same splat turned, scaled evenly and shifted by a 4x4 matrix. Its harmonics turn with it."""
        if np.array_equal(new_from_old, np.eye(4)):
            return self
        scale = np.cbrt(np.linalg.det(new_from_old[:3, :3]))
        if not scale > 0 or not np.allclose(
            (turn := new_from_old[:3, :3] / scale) @ turn.T, np.eye(3), atol=1e-4
        ):
            raise ValueError(
                "Gaussians can be turned, scaled evenly and shifted, but not mirrored or sheared"
            )
        w, x, y, z = Rotation.from_matrix(turn).as_quat(scalar_first=True)
        product = np.array([[w, x, y, z], [-x, w, z, -y], [-y, -z, w, x], [-z, y, -x, w]], np.float32)
        with np.errstate(invalid="ignore"):
            return replace(
                self,
                means=moved(self.means, new_from_old),
                log_scales=self.log_scales + np.log(scale),
                rotations=self.rotations @ product,
                sh_rest=_turning_harmonics(turn, self.sh_degree) @ self.sh_rest,
            )

    def drawable(self) -> np.ndarray:
        """[N] bool, false where a row holds no Gaussian: trainers leave a few with NaN or no rotation.

        An opacity logit may be infinite, and a scale zero.
        """
        with np.errstate(all="ignore"):
            sums = self.means.sum(axis=1) + self.sh0.sum(axis=1) + np.einsum("nkc->n", self.sh_rest)
            sums += self.scales().sum(axis=1) + self.opacities()
            return np.isfinite(sums + np.log(np.linalg.norm(self.rotations, axis=1)))

    def scales(self) -> np.ndarray:
        """[N, 3] standard deviations."""
        with np.errstate(over="ignore"):
            return np.exp(self.log_scales)

    def opacities(self) -> np.ndarray:
        """[N] in 0..1."""
        return expit(self.opacity_logits)

    def unit_rotations(self) -> np.ndarray:
        """[N, 4] quaternions of length 1, NaN where there is none."""
        with np.errstate(all="ignore"):
            return self.rotations / np.linalg.norm(self.rotations, axis=1, keepdims=True)

    def colours(self) -> np.ndarray:
        """[N, 3] uint8, the mean over all directions."""
        return (np.nan_to_num(self.sh0 * SH_CONSTANT + 0.5).clip(0, 1) * 255).round().astype(np.uint8)


def _turning_harmonics(turn: np.ndarray, degree: int) -> np.ndarray:
    """[K, K] takes coefficients to those that give the same colours in the turned directions."""

    def basis(directions: np.ndarray) -> np.ndarray:
        n, m = (
            np.array([(n, m) for n in range(1, degree + 1) for m in range(-n, n + 1)], int).reshape(-1, 2).T
        )
        x, y, z = directions.T[..., None]
        values = sph_harm_y(n, np.abs(m), np.arccos(z.clip(-1, 1)), np.arctan2(y, x))
        return np.where(m < 0, values.imag, values.real) * np.where(m == 0, 1, 2**0.5)

    # Turning mixes only the harmonics of one degree, so the fit is exact for any directions that span them.
    directions = np.random.default_rng(0).normal(size=(4 * REST_COUNTS[-1], 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return np.linalg.lstsq(basis(directions @ turn.T), basis(directions))[0].astype(np.float32)
