"""The surface as a mesh file: textured GLB or OBJ, or PLY with coloured vertices."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from openvoxel.capture.images import encode_image
from openvoxel.errors import SceneError
from openvoxel.export.placement import Placement
from openvoxel.export.ply import coloured_points, fits_floats, ply_bytes
from openvoxel.export.selection import Selection
from openvoxel.export.texturing import Texturer
from openvoxel.messages import Message
from openvoxel.progress import Progress
from openvoxel.reconstruct.meshing import Mesh, surface_mesh
from openvoxel.text import one_line

MAX_TEXTURED_FACES = 1_500_000  # more would add little beside a texture, and slow every viewer
JPEG = {"quality": 92, "subsampling": 0}  # shared chroma would run from one chart into the next


class NoSurface(SceneError):
    """What is to be exported is too small or too faint for a mesh."""


@dataclass(frozen=True, eq=False)
class _Piece:
    """One object of a textured mesh, in the file's coordinates."""

    name: str
    vertices: np.ndarray
    normals: np.ndarray
    uv: np.ndarray
    faces: np.ndarray


def files_beside(path: Path) -> list[Path]:
    """An OBJ's material and picture. Their names have no spaces, at which readers of OBJ cut them off."""
    stem = re.sub(r"\s", "_", path.stem)
    return [path.with_name(f"{stem}{suffix}") for suffix in (".mtl", ".jpg")] * (
        path.suffix.lower() == ".obj"
    )


def coloured_mesh(mesh: Mesh, selection: Selection, placement: Placement) -> bytes:
    """A PLY with every face, and the voxels' colours and ids on its vertices."""
    remainder = selection.remainder
    columns = coloured_points(placement.points(mesh.vertices), remainder.model.colours()[mesh.voxels])
    owners = selection.owners[remainder.rows[mesh.voxels]]
    return ply_bytes([*columns, ("int", "object_id", owners)], mesh.faces)


def textured_mesh(
    path: Path,
    whole: Mesh,
    selection: Selection,
    placement: Placement,
    texturer: Texturer,
    progress: Progress,
) -> dict[Path, bytes]:
    """A GLB, or an OBJ with its material and picture. Each object is a node."""
    remainder = selection.remainder
    if (mesh := whole.simplified(MAX_TEXTURED_FACES)) is not whole:
        progress.note(f"The mesh is simplified from {len(whole.faces):,} faces; a PLY mesh keeps them all.")
    was_there = mesh.voxels < len(remainder.rows) - remainder.patches
    texture = texturer.texture(mesh, remainder.model.colours()[mesh.voxels], was_there, progress)

    names = (
        {entry.id: one_line(entry.category) for entry in selection.objects}
        if selection.state.has("caption")
        else {}
    )
    first, second, third = selection.owners[remainder.rows[mesh.voxels]][mesh.faces].T
    owners = np.where(second == third, second, first)
    vertices, normals, pieces = placement.points(mesh.vertices), mesh.normals @ placement.rotation.T, []
    for id_ in np.unique(owners).tolist():
        copies, faces = np.unique(texture.faces[owners == id_], return_inverse=True)
        name, rows = f"{id_} {names.get(id_, 'object')}" if id_ else "rest", texture.vertices[copies]
        pieces.append(_Piece(name, vertices[rows], normals[rows], texture.uv[copies], faces.reshape(-1, 3)))
    jpeg, world_from_file = (
        encode_image(texture.picture, "JPEG", **JPEG),
        np.linalg.inv(placement.matrix).tolist(),
    )
    if path.suffix.lower() == ".glb":
        # Vertices are 32-bit, but a node's place is not.
        origin = np.zeros(3) if fits_floats(vertices) else vertices.mean(axis=0)
        return {path: _glb(pieces, jpeg, origin, world_from_file)}
    material, picture = files_beside(path)
    header = f"# world_from_file {json.dumps(world_from_file)}\nmtllib {material.name}\n"
    decimals = max(0, 3 - int(np.floor(np.log10(mesh.edge_length * placement.scale))))
    return {
        path: header.encode() + _obj(pieces, decimals),
        material: f"newmtl photos\nKd 1 1 1\nKs 0 0 0\nNs 0\nillum 1\nmap_Kd {picture.name}\n".encode(),
        picture: jpeg,
    }


def clean_surface(selection: Selection, progress: Progress) -> Mesh:
    """The surface without crumbs and pinholes. Its voxels are rows of the selection's remainder."""
    state, remainder = selection.state, selection.remainder
    if not state.cameras:
        raise SceneError(
            f"{state.path} was built from a cloud or a mesh, and has no views to make a surface from.",
            Message("{command:label} can label your own mesh."),
        )
    mesh = surface_mesh(remainder.model, state.cameras, selection.keep, progress)
    if not len(mesh.faces):
        raise NoSurface("what is to be exported has too little surface for a mesh.", "Export it as points.")
    return mesh.without_crumbs(selection.owners[remainder.rows[mesh.voxels]]).without_pinholes()


def _glb(pieces: list[_Piece], jpeg: bytes, origin: np.ndarray, world_from_file: list[list[float]]) -> bytes:
    import trimesh  # here, so that other exports do not wait for it

    # Without a metallic factor, glTF draws a surface as rough metal.
    matt = trimesh.visual.material.PBRMaterial(name="photos", metallicFactor=0.0, doubleSided=True)
    scene = trimesh.Scene(metadata={"world_from_file": world_from_file})
    for piece in pieces:
        visual = trimesh.visual.TextureVisuals(piece.uv, matt)
        geometry = trimesh.Trimesh(
            piece.vertices - origin, piece.faces, vertex_normals=piece.normals, visual=visual, process=False
        )
        place = trimesh.transformations.translation_matrix(origin)
        scene.add_geometry(geometry, node_name=piece.name, geom_name=piece.name, transform=place)

    def add_picture(buffers: dict[Any, bytes], tree: dict[str, Any]) -> None:
        """trimesh would hash the picture for each node, and encode it again at a low quality."""
        tree["images"] = [{"bufferView": len(buffers), "mimeType": "image/jpeg"}]
        tree["textures"] = [{"source": 0}]
        tree["materials"][0]["pbrMetallicRoughness"]["baseColorTexture"] = {"index": 0}
        buffers["picture"] = jpeg + bytes(-len(jpeg) % 4)

    return trimesh.exchange.gltf.export_glb(scene, include_normals=True, buffer_postprocessor=add_picture)


def _obj(pieces: list[_Piece], decimals: int) -> bytes:
    def lines(template: str, table: np.ndarray) -> bytes:
        blocks = np.array_split(table, len(table) // 100_000 + 1)
        return "".join(template * len(block) % tuple(block.ravel().tolist()) for block in blocks).encode()

    chunks, start = [], 1
    for piece in pieces:
        chunks += [
            # A name ends at a space for some readers, and a backslash would join the next line to it.
            "o {}\nusemtl photos\n".format(re.sub(r"[\s\\#]", "_", piece.name)).encode(),
            lines(f"v{f' %.{decimals}f' * 3}\n", piece.vertices),
            lines("vt %.6f %.6f\n", piece.uv),
            lines("vn %.3f %.3f %.3f\n", piece.normals),
            lines(f"f{' %d/%d/%d' * 3}\n", (piece.faces + start).repeat(3, axis=1)),
        ]
        start += len(piece.vertices)
    return b"".join(chunks)
