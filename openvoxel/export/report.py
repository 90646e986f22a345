"""The objects as one HTML page that needs no other file."""

from __future__ import annotations

import base64
from collections import Counter
from collections.abc import Iterator
from typing import Any

import jinja2
import numpy as np
import torch

from openvoxel.capture.frames import evenly_spaced
from openvoxel.capture.images import encode_image
from openvoxel.export.drawing import numbered
from openvoxel.export.floor_plan import FloorPlan
from openvoxel.export.palette import id_hex
from openvoxel.export.selection import Selection
from openvoxel.scene import SceneState
from openvoxel.scenemap.entries import SceneObject
from openvoxel.scenemap.rooms import storey_at

OVERVIEWS = 6
OVERVIEW_SIZE = 720

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("openvoxel.export"), autoescape=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.filters["jpeg"] = lambda content: f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"
_TEMPLATES.filters["encoded"] = lambda picture: encode_image(picture, "JPEG", quality=85)


def report_html(selection: Selection) -> bytes:
    state = selection.state
    owners = torch.from_numpy(selection.owners).to(state.device)
    best = {entry.views[0] for entry in selection.objects if entry.views}
    views = [view for view in state.frames if view.name in best]
    overviews = {}
    for index in evenly_spaced(len(views), OVERVIEWS):
        picture = state.rasterizer.render(views[index].camera.limited_to(OVERVIEW_SIZE))
        colour = (picture.color.cpu().numpy() * 255).round().astype(np.uint8)
        drawn = numbered(colour, picture.hits.ids(owners).cpu().numpy())
        overviews[views[index].name] = drawn
    page = _TEMPLATES.get_template("report.html").render(
        name=state.path.resolve().name,
        captioned_by=state.scene_map.captioned_by,
        corrections=len(state.corrections),
        storeys=[*_storeys(selection)],
        metres_per_unit=state.metres_per_unit,
        entries=state.scene_map.by_id,
        colour=id_hex,
        overviews=overviews,
        cards={entry.id: _card(state, entry) for entry in selection.objects},
    )
    return page.encode()


def _storeys(selection: Selection) -> Iterator[dict[str, Any]]:
    """For each storey that has any of the objects: its plan, its rooms on that, and their things by name."""
    scene_map, entries = selection.state.scene_map, selection.things or selection.objects
    numbers = {entry.id: int(storey_at(entry.center, scene_map)) for entry in entries}
    for number in sorted({*numbers.values()}):
        plan, things = (
            FloorPlan.of(selection, number),
            [e for e in selection.things if numbers[e.id] == number],
        )
        rooms = [room for room in scene_map.rooms if room.storey == number]
        yield {
            "number": number if len(scene_map.storeys) > 1 else None,
            "plan": plan,
            "rooms": [
                (room, plan.pixels(scene_map.outline_in_world(room)), plan.pixels(room.center))
                for room in rooms
            ],
            "counts": [
                (room, _counts(held))
                for room in (*scene_map.rooms, None)
                if (held := [entry for entry in things if scene_map.room_of(entry) == room])
            ],
        }


def _counts(things: list[SceneObject]) -> list[tuple[str, int]]:
    counts = Counter(entry.category for entry in things)
    return sorted(counts.items(), key=lambda item: (-item[1], item[0].casefold()))


def _card(state: SceneState, entry: SceneObject) -> str:
    scale = state.metres_per_unit
    size = np.array(entry.upright_box.size) if entry.upright_box else entry.box.size
    return _TEMPLATES.get_template("card.html").render(
        entry=entry,
        room=state.scene_map.room_of(entry),
        entries=state.scene_map.by_id,
        thumbnail=state.thumbnail,
        colour=id_hex(entry.id),
        size=" \u00d7 ".join(f"{side:.3g}" for side in size * (scale or 1)) + (" m" if scale else ""),
    )
