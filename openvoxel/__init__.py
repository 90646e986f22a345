"""Group a 3D capture into objects, caption them, and find them by text."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from openvoxel.errors import OpenVoxelError
from openvoxel.geometry.camera import Camera
from openvoxel.geometry.lens import Lens
from openvoxel.progress import Progress

if TYPE_CHECKING:
    import numpy as np

    from openvoxel.scene import Scene

__all__ = ["Camera", "Lens", "OpenVoxelError", "Progress", "export_scene", "open", "run"]


def open(
    path: str | PathLike[str] = ".",
    *,
    device: str = "auto",
    settings: Mapping[str, Any] | None = None,
    chat_url: str | None = None,
) -> Scene:
    """Open a scene folder.

    Args:
        path: the folder that :func:`run` made.
        device: "auto", "cpu", "cuda" or "cuda:N".
        settings: changes to how this object answers queries and labels, by dotted name. They are not stored.
        chat_url: an OpenAI-compatible server, for settings that use a chat model.

    Returns:
        The scene. Its files and models are loaded when they are first needed.

    Example:
        >>> answer = openvoxel.open("room.ovx").query("the kettle beside the sink")
    """
    # Imported here so that `openvoxel --help` does not wait for torch.
    from openvoxel.scene import Scene

    return Scene(path, device=device, changes=settings, chat_url=chat_url)


def run(
    capture: str | PathLike[str] | Iterable[tuple[np.ndarray | None, np.ndarray | None, Camera]],
    scene: str | PathLike[str] = ".",
    *,
    profile: str | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    force: bool = False,
    svraster: str | PathLike[str] | None = None,
    progress: Progress | None = None,
    chat_url: str | None = None,
    dam_url: str | None = None,
    drop_corrections: bool = False,
    metres_per_unit: float | None = None,
    splat: str | PathLike[str] | None = None,
    scheduler: str | None = None,
) -> Scene:
    """Build a capture's voxels, group them into objects, caption those, and open the result.

    What is up to date is skipped, and a run that was cut off goes on where it stopped. The method follows
    OpenVoxel (https://arxiv.org/abs/2601.09575), on SVRaster's voxels (https://arxiv.org/abs/2412.04459).

    Args:
        capture: a folder or a file, or frames as ``(colour, depth, camera)``. Colour is [H, W, 3] uint8 RGB.
            Depth is along the camera's z, as floats in metres or uint16 in millimetres. Either may be None.
            The frames are taken one at a time, and the scene keeps them.
        scene: the folder to write.
        profile: "small", "large", "paper" or a YAML file. None keeps the scene's own settings.
        settings: changes by dotted name, such as ``{"group.max_views": 20}``.
        device: "auto", "cpu", "cuda" or "cuda:N".
        force: replace a scene that was made from another or a fuller capture.
        svraster: an SVRaster model of the capture, to take the voxels from.
        progress: hears how the work goes.
        chat_url: an OpenAI-compatible server for the chat model.
        dam_url: Describe Anything's server.
        drop_corrections: go on if new groups lack an object that was corrected.
        metres_per_unit: the length of one unit of the capture's world.
        splat: a Gaussian splat of the capture's photos, which takes the place of a fit.
        scheduler: the address of a Dask scheduler, whose workers then run the models.

    Raises:
        OpenVoxelError: for bad input or set-up. Finished work is kept.
    """
    from openvoxel.batch.scenes import model_workers
    from openvoxel.models.chat.servers import Servers
    from openvoxel.pipeline import runner
    from openvoxel.pipeline.inputs import as_capture
    from openvoxel.pipeline.request import Request

    request = Request(
        Path(scene),
        profile=profile,
        changes=settings or {},
        device=device,
        force=force,
        svraster=None if svraster is None else Path(svraster),
        splat=None if splat is None else Path(splat),
        servers=Servers(chat_url, dam_url),
        drop_corrections=drop_corrections,
        metres_per_unit=metres_per_unit,
    )
    progress = progress or Progress()
    with model_workers(scheduler, device, progress) as workers, as_capture(capture, request.scene) as path:
        runner.run(replace(request, capture=path), progress, workers=workers)
    return open(scene, device=device, chat_url=chat_url)


def export_scene(
    scene: Scene,
    *,
    ids: Sequence[int] | None = None,
    invert: bool = False,
    centre: bool = False,
    format: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
    **files: str | PathLike[str],
) -> None:
    """Write files for other tools: of the whole scene, of ``ids`` or, with ``invert``, of the rest.

    ``files`` are any of points, mesh, labels, splat, svraster, masks, report and inventory, and ``each``:
    a folder for a file of each thing, in the given ``format``. ``centre`` stands a 3D model upright on the
    origin, in metres.
    """
    from openvoxel.export.outputs import Outputs
    from openvoxel.export.selection import Selection

    paths = {kind: Path(path) for kind, path in files.items()}
    outputs = Outputs(**paths, format=format, centre=centre, force=force)
    outputs.check()
    outputs.write(scene, Selection(scene.state, ids, invert), progress or Progress())
