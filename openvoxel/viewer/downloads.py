"""The files that the page can download."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from openvoxel.errors import QueryError
from openvoxel.export.outputs import Outputs
from openvoxel.export.selection import Selection
from openvoxel.progress import Progress
from openvoxel.scene import Scene

# By the page's name for a format: the kind of output, and the end of its file's name.
FORMATS = {
    "Points (PLY)": ("points", ".ply"),
    "Mesh (GLB)": ("mesh", ".glb"),
    "Mesh (PLY)": ("mesh", "-mesh.ply"),
    "Splats (PLY)": ("splat", "-splats.ply"),
    "Splats (SPZ)": ("splat", ".spz"),
    "Labelled points (PLY)": ("labels", "-labels.ply"),
    "Report (HTML)": ("report", ".html"),
    "Inventory (CSV)": ("inventory", ".csv"),
}
NAMED_IDS = 8  # in a file's name


@dataclass
class Notes(Progress):
    """Keeps what an export wants the user to know."""

    heard: list[str] = field(default_factory=list)

    def note(self, message: str) -> None:
        self.heard.append(message)


def download(
    scene: Scene, format_name: str, chosen: Sequence[int], hidden: Sequence[int], notes: Notes
) -> tuple[str, bytes]:
    """The name and content of a file of what is chosen or, if nothing is, of all that is not hidden.

    An export that has files beside it comes as a zip archive, since browsers hold back a second download.
    """
    if format_name not in FORMATS:
        raise QueryError(f"there is no format {format_name!r}.", "Pick one from the list.")
    kind, ending = FORMATS[format_name]
    stem = f"object-{'-'.join(map(str, chosen[:NAMED_IDS]))}" if chosen else "scene"
    selection = Selection(scene.state, chosen or hidden or None, bool(hidden) and not chosen)
    paths: dict[str, Any] = {kind: Path(stem + ending)}
    files = dict(Outputs(**paths).files(scene, selection, notes))
    if len(files) == 1:
        return stem + ending, files[paths[kind]]
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for path, content in files.items():
            zipped.writestr(path.name, content)
    return f"{paths[kind].stem}.zip", archive.getvalue()
