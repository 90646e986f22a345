"""Point clouds and meshes as files, bare or with their colours and textures."""

from __future__ import annotations

import hashlib
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from openvoxel.capture.images import FORMATS
from openvoxel.errors import CaptureError
from openvoxel.geometry.camera import MAX_PIXELS
from openvoxel.geometry.transform import moved
from openvoxel.messages import Message

SUFFIXES = (".ply", ".obj", ".glb", ".stl", ".off", ".xyz")
MAX_BYTES = 4 << 30
_BARE: dict[str, Any] = {"skip_materials": True, "maintain_order": True, "fix_texture": False}
_GAMMA = 2.2


@dataclass(frozen=True, eq=False)
class Appearance:
    """A point of a face has the colour of its vertices, times that of the face's texture if it has one."""

    colours: np.ndarray  # [V, 3] float32 sRGB in 0..1
    uv: np.ndarray  # [V, 2] float32, from a texture's bottom left corner
    textures: list[np.ndarray]  # each [H, W, 3] uint8
    face_textures: np.ndarray  # [F] rows of `textures`, -1 for none


@dataclass(frozen=True, eq=False)
class Surface:
    points: np.ndarray  # [V, 3] float64, in the file's order; a scanner's misses may be NaN
    faces: np.ndarray  # [F, 3] rows of the points; none for a cloud
    appearance: Appearance | None = None
    # trimesh's meshes and clouds, each with the [4, 4] that places it. Their points and faces are the above.
    pieces: list[tuple[Any, np.ndarray]] = field(default_factory=list)

    def digest(self) -> bytes:
        arrays = [self.points, self.faces]
        if own := self.appearance:
            arrays += [own.colours, own.uv, own.face_textures, *own.textures]
        digest = hashlib.sha256()
        for array in arrays:
            digest.update(array.tobytes())
        return digest.digest()


def is_surface(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def metres_of_format(path: Path) -> float | None:
    """The metres in a unit of a model's file. Only glTF defines them."""
    return 1.0 if path.suffix.lower() == ".glb" else None


def read_surface(path: Path, *, colour: bool = False) -> Surface:
    """Reads a mesh or a point cloud, with all its pieces in one world.

    Args:
        path: a PLY, OBJ, GLB, STL, OFF or XYZ file.
        colour: read vertex colours and textures too, which the file must then have. Without it, no other
            file is opened. With it, only those in the file's own folder are.
    """
    if not is_surface(path) or not path.exists():
        raise CaptureError(f"{path} is no point cloud or mesh.", f"Give a file in {', '.join(SUFFIXES)}.")
    if path.stat().st_size > MAX_BYTES:
        raise CaptureError(
            f"{path} is larger than {MAX_BYTES >> 30} GB.", "Thin it out, or cut it into rooms."
        )
    neighbours = _Neighbours(path.parent)
    try:
        pieces = _pieces(path, {"resolver": neighbours} if colour else {"resolver": {}, **_BARE})
        appearance = _appearance(pieces, is_linear=path.suffix.lower() == ".glb") if colour else None
    except Exception as error:  # trimesh and Pillow pass on whatever their parsers meet
        raise CaptureError(f"{path} cannot be read ({error}).", "Export it again.") from error
    points, faces = [np.zeros((0, 3))], [np.zeros((0, 3), np.int64)]
    for piece, world_from_piece in pieces:
        is_mirrored = np.linalg.det(world_from_piece) < 0
        faces.append(_faces(piece)[:, :: -1 if is_mirrored else 1] + sum(map(len, points)))
        points.append(moved(piece.vertices.reshape(-1, 3), world_from_piece))
    surface = Surface(np.concatenate(points), np.concatenate(faces), appearance, pieces)
    if not np.isfinite(surface.points).all(axis=1).any():
        raise CaptureError(f"{path} holds no point.", "Export it again.")
    if ((surface.faces < 0) | (surface.faces >= len(surface.points))).any():
        raise CaptureError(f"a face in {path} names a point that is not there.", "Export it again.")
    if neighbours.missing:
        raise CaptureError(
            f"{path} needs {neighbours.missing[0]}, which is missing.", f"Put it in {path.parent}."
        )
    if colour and appearance is None:
        raise CaptureError(
            f"{path} has no colours, so its objects cannot be found or named.",
            Message(
                "Export it with vertex colours or a texture, or use {command:build} with "
                "{setting:build.depth_only=true} on it."
            ),
        )
    return surface


@dataclass(frozen=True)
class _Neighbours:
    """The materials and textures that a mesh names, for trimesh, which passes over one that it cannot get."""

    folder: Path
    missing: list[str] = field(default_factory=list)

    def get(self, name: str) -> bytes:
        written = Path(name.strip().replace("\\", "/"))
        # Exporters write paths of the machine that they ran on.
        for file in (self.folder / written, self.folder / written.name):
            if file.is_file() and file.resolve().is_relative_to(self.folder.resolve()):
                return file.read_bytes()
        self.missing.append(written.name)
        raise FileNotFoundError(name)

    __getitem__ = get


def _pieces(path: Path, options: dict[str, Any]) -> list[tuple[Any, np.ndarray]]:
    import trimesh

    # trimesh warns of its own arithmetic on vertices that no face uses.
    with path.open("rb") as file, warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        scene = trimesh.load_scene(file, path.suffix[1:].lower(), process=False, **options)
    placed = (scene.graph[node] for node in scene.graph.nodes_geometry)
    pieces = [(scene.geometry[name], np.array(matrix)) for matrix, name in placed]
    return [piece for piece in pieces if isinstance(piece[0], trimesh.Trimesh | trimesh.PointCloud)]


def _faces(piece: Any) -> np.ndarray:
    return np.asarray(getattr(piece, "faces", ()), np.int64).reshape(-1, 3)


def _appearance(pieces: list[tuple[Any, np.ndarray]], *, is_linear: bool) -> Appearance | None:
    """None where every point has one colour. glTF's vertex colours and factors are linear."""
    colours, uvs, face_textures = [], [], []
    images: dict[int, tuple[int, Any]] = {}
    for piece, _ in pieces:
        visual, count = piece.visual, len(piece.vertices)
        colour, uv, image = np.ones((count, 3), np.float32), getattr(visual, "uv", None), None
        if visual.kind == "texture":
            material = visual.material
            image = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
            if uv is None or (image is not None and max(image.size) <= 2):  # trimesh's stand-in for none
                image = None
            factor = material.baseColorFactor if is_linear else None if image else material.main_color
            for values in (factor, visual.vertex_attributes.get("color")):
                colour *= 1 if values is None else _shares(values)
        elif visual.kind:
            colour *= _shares(visual.vertex_colors)
        colours.append(colour ** (1 / _GAMMA) if is_linear else colour)
        uvs.append(np.zeros((count, 2)) if image is None else np.asarray(uv))
        row = -1 if image is None else images.setdefault(id(image), (len(images), image))[0]
        face_textures.append(np.full(len(_faces(piece)), row, np.int32))
    if not pieces or not (images or np.ptp(np.concatenate(colours), axis=0).any()):
        return None
    return Appearance(
        np.concatenate(colours),
        np.nan_to_num(np.concatenate(uvs).astype(np.float32)),
        [_pixels(image) for _, image in images.values()],
        np.concatenate(face_textures),
    )


def _shares(colours: np.ndarray) -> np.ndarray:
    """Red, green and blue in 0..1."""
    rgb = np.asarray(colours)[..., :3]
    return rgb / np.iinfo(rgb.dtype).max if rgb.dtype.kind in "iu" else np.nan_to_num(rgb).clip(0, 1)


def _pixels(image: Any) -> np.ndarray:
    """Pillow has so far read only the picture's header."""
    if image.format not in (None, *FORMATS) or image.width * image.height > 2 * MAX_PIXELS:
        raise ValueError(f"it has a texture of {image.width}x{image.height} in {image.format}")
    # A second reader, so that the piece's own keeps its file's bytes for exports.
    return np.asarray((Image.open(image.fp) if image.format else image).convert("RGB"))
