"""Masks for every view, as folders of PNG files and as COCO JSON."""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Any

import cv2
import numpy as np
import torch
from scipy import ndimage

from openvoxel.capture.frames import Frame
from openvoxel.export.destination import is_marked
from openvoxel.export.mask_png import mask_png
from openvoxel.export.selection import Selection
from openvoxel.progress import Progress

COCO = "coco.json"
FOLDERS = IDS, UNION, OBJECTS = ("ids", "mask", "objects")
MARK = "OpenVoxel masks"
VIEWS_AHEAD = 2


def mask_places(folder: Path) -> list[Path]:
    return [folder / name for name in (COCO, *FOLDERS)]


def remove_earlier_masks(folder: Path) -> None:
    """Deletes the masks of an earlier export, which would pass for part of the new one."""
    if is_marked(folder / COCO, MARK.encode()):
        for name in FOLDERS:
            for path in sorted((folder / name).rglob("*"), reverse=True):
                if path.suffix == ".png" and path.is_file():
                    path.unlink()
                elif path.is_dir() and not any(path.iterdir()):
                    path.rmdir()


def mask_files(folder: Path, selection: Selection, progress: Progress) -> Iterator[tuple[Path, bytes]]:
    """The paths and contents of each view's pictures, and last those of the COCO file."""
    views = selection.state.frames
    captions = {entry.id: entry.caption for entry in selection.objects}
    images, annotations = [], list[dict[str, Any]]()
    names, drawn = png_names([view.name for view in views]), _drawn_ahead(selection)
    for number, view in enumerate(progress.track("Drawing masks", views), 1):
        (ids, union), name = next(drawn), names[number - 1]
        yield folder / IDS / name, _png(ids)
        if union is not None:
            yield folder / UNION / name, _png(union.view(np.uint8) * 255)
        images.append({"id": number, "file_name": view.name, "width": ids.shape[1], "height": len(ids)})
        for id_, box in enumerate(ndimage.find_objects(ids), 1):
            if box:
                mask, (rows, columns) = ids[box] == id_, box
                yield folder.joinpath(OBJECTS, str(id_), name), mask_png(mask, box, ids.shape)
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": number,
                        "category_id": id_,
                        "caption": captions[id_],
                        "bbox": [columns.start, rows.start, *mask.shape[::-1]],
                        "area": int(np.count_nonzero(mask)),
                        "iscrowd": 0,
                        "segmentation": polygons(mask, (columns.start, rows.start)),
                    }
                )
    categories = [
        {
            "id": entry.id,
            "name": f"{entry.id} {entry.category}",
            "supercategory": entry.category,
            "caption": entry.caption,
        }
        for entry in selection.objects
    ]
    document = {"info": {"description": MARK}, "licenses": [], "images": images, "categories": categories}
    yield folder / COCO, json.dumps(document | {"annotations": annotations}).encode()


def _drawn_ahead(selection: Selection) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Each view's [H, W] uint16 ids and, if objects were chosen, the [H, W] mask of them all.

    A thread renders the next views while the caller encodes and writes this one, which keeps the cores busy.
    """
    state, rasterizer = selection.state, selection.state.rasterizer
    owners, members = (torch.from_numpy(a).to(state.device) for a in (selection.owners, selection.members))

    def draw(view: Frame) -> tuple[np.ndarray, np.ndarray | None]:
        hits = rasterizer.trace(view.camera)
        ids = hits.ids(owners).cpu().numpy().astype(np.uint16)
        if selection.ids is None:
            return ids, None
        return ids, ~hits.ids(~members).bool().cpu().numpy() if selection.invert else ids > 0

    with ThreadPoolExecutor(1) as thread:
        waiting = deque(thread.submit(draw, view) for view in state.frames[:VIEWS_AHEAD])
        for view in state.frames[VIEWS_AHEAD:]:
            waiting.append(thread.submit(draw, view))
            yield waiting.popleft().result()
        yield from (drawing.result() for drawing in waiting)


def png_names(names: Sequence[str]) -> list[PurePosixPath]:
    """Distinct relative paths, whatever the views are called."""
    safe = [
        PurePosixPath(*(re.sub(r'[\x00-\x1f\\:*?"<>|]|^\.*$', "_", part) for part in name.split("/")))
        for name in names
    ]
    for suffixed in ([p.with_suffix(".png") for p in safe], [p.with_name(f"{p.name}.png") for p in safe]):
        if len({str(path).casefold() for path in suffixed}) == len(names):
            return suffixed
    return [path.with_name(f"{path.name}.{number}.png") for number, path in enumerate(safe, 1)]


def _png(picture: np.ndarray) -> bytes:
    """OpenCV's run lengths suit flat regions: Pillow takes longer, for a larger file."""
    return cv2.imencode(".png", picture)[1].tobytes()


def polygons(mask: np.ndarray, corner: tuple[int, int] = (0, 0)) -> list[list[int]]:
    """A mask whose top left is at ``corner``, as COCO's polygons: x, y, x, y... along the pixels' edges.

    COCO keeps run lengths for crowds, and some importers take nothing but polygons for a single object.
    Its polygons have no holes, so each hole is joined to the outline around it by a cut of no width.
    """
    # At twice the size, each pixel of a contour lies at one corner of the mask's own pixels.
    doubled = cv2.resize(mask.astype(np.uint8), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    contours, tree = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    points = (np.concatenate(contours)[:, 0] + 1) // 2 + corner
    # As complex numbers, since numpy is slow along an axis of two.
    places, ends = points[:, 0] + 1j * points[:, 1], np.cumsum([*map(len, contours)]).tolist()
    rings, holders = [places[start:end] for start, end in pairwise([0, *ends])], tree[0, :, 3].tolist()
    outlines = {index: ring for index, ring in enumerate(rings) if holders[index] < 0}
    for hole, around in zip(rings, holders, strict=True):
        if around >= 0:
            offsets = (outline := outlines[around]) - hole[0]
            cut = (np.abs(offsets.real) + np.abs(offsets.imag)).argmin()
            outlines[around] = np.concatenate([outline[: cut + 1], hole, hole[:1], outline[cut:]])
    return [
        ring[ring != np.concatenate([ring[-1:], ring[:-1]])].view(float).astype(int).tolist()
        for ring in outlines.values()
    ]
