"""The things as a table for a spreadsheet."""

from __future__ import annotations

import csv
import io

from openvoxel.export.selection import Selection
from openvoxel.text import one_line

FORMULA_STARTS = ("=", "+", "-", "@")
SUPPORTS = ("on", "in")


def inventory_csv(selection: Selection) -> bytes:
    """The table in UTF-8, with a byte order mark, without which Excel misreads it."""
    state, text = selection.state, io.StringIO()
    scale, entries = state.metres_per_unit or 1, state.scene_map.by_id
    unit = "m" if state.metres_per_unit else "units"
    table = csv.writer(text)
    lengths = [f"{name}_{unit}" for name in ("length", "width", "height", "above_floor")]
    place = ["world_x", "world_y", "world_z", "support", "support_id", "support_name"]
    table.writerow(
        ["id", "name", "caption", "confidence", *lengths, "partial", *place, "photo", "room", "storey"]
    )
    for entry in sorted(selection.things, key=lambda entry: entry.category.casefold()):
        size = entry.upright_box.size if entry.upright_box else entry.box.size
        edge = next((edge for edge in entry.relations if edge.kind in SUPPORTS), None)
        room = state.scene_map.room_of(entry)
        table.writerow(
            [
                entry.id,
                _as_text(entry.category),
                _as_text(entry.caption),
                entry.confidence,
                *(f"{scale * side:.4g}" for side in size),
                "" if entry.above_floor is None else f"{scale * max(0.0, entry.above_floor):.4g}",
                "yes" if entry.partial else "no",
                *(round(value, 6) for value in entry.center),
                *((edge.kind, edge.to, _as_text(entries[edge.to].category)) if edge else ("", "", "")),
                _as_text(entry.views[0]) if entry.views else "",
                *((_as_text(room.name), room.storey) if room else ("", "")),
            ]
        )
    return text.getvalue().encode("utf-8-sig")


def _as_text(cell: str) -> str:
    """The cell with a quote before what a spreadsheet would run. A semicolon may part cells too."""
    pieces = one_line(cell).split(";")
    return ";".join("'" * piece.lstrip(' "').startswith(FORMULA_STARTS) + piece for piece in pieces)
