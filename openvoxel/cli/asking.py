"""Commands that read a scene."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

import openvoxel
from openvoxel.cli import answers
from openvoxel.cli.options import (
    HERE,
    NO_MATCH,
    AsJson,
    Changes,
    ChatUrl,
    Device,
    Prompts,
    SceneOption,
    changed_settings,
)
from openvoxel.cli.terminal import printable, showing_progress
from openvoxel.errors import QueryError


def query(
    text: Annotated[str | None, typer.Argument(help="What to find or to ask, in your own words.")] = None,
    scene: SceneOption = HERE,
    view: Annotated[str | None, typer.Option(metavar="NAME", help="The photo to draw the answer in.")] = None,
    mask: Annotated[
        Path | None, typer.Option(metavar="OUT.png", help="Write the mask, white on black.")
    ] = None,
    overlay: Annotated[
        Path | None, typer.Option(metavar="OUT.png", help="Write the photo with the answer outlined.")
    ] = None,
    image: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A picture to show the chat model with the text.")
    ] = None,
    plan: Annotated[
        str | None, typer.Option(metavar="JSON", help="A typed plan in place of the text, for programs.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Give each instance, not only the best.")] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Show the plan, the evidence and the scores.")
    ] = False,
    as_json: AsJson = False,
    device: Device = "auto",
    changes: Changes = None,
    chat_url: ChatUrl = None,
    prompts: Prompts = None,
) -> None:
    """Find things, or answer a question about them. Prints ids, confidence, position and caption."""
    values = changed_settings(changes, prompts)
    if view is None and (mask or overlay):
        raise QueryError("--mask and --overlay draw on a photo.", "Name one with --view.")
    from openvoxel.cli import pictures
    from openvoxel.export.destination import check_suffix

    if mask:
        check_suffix(mask, (".png",))
    if overlay:
        check_suffix(overlay, (".png", ".jpg", ".jpeg"))
    from openvoxel.scene import Scene

    with showing_progress() as progress:
        opened = Scene(scene, device=device, progress=progress, changes=values, chat_url=chat_url)
        if taken := [path for path in (mask, overlay) if path and opened.holds_photo(path)]:
            raise QueryError(f"{taken[0]} is a photo of the capture.", "Write the picture elsewhere.")
        photo = opened.photo(view) if view and overlay else None
        shown = None if image is None else pictures.read_picture(image)
        answer = opened.query(text, view, plan=plan, image=shown, every=every)
        for note in answer.notes:
            progress.note(note)
    if answer.mask is not None:
        if mask:
            pictures.save_picture(mask, answer.mask.astype("uint8") * 255)
        if overlay and photo is not None:
            from openvoxel.export import drawing

            pictures.save_picture(overlay, drawing.overlay(photo, answer.mask))
        if answer.ids and not answer.mask.any():
            print(printable(f"The answer is not visible in {view}."), file=sys.stderr)
    if as_json:
        answers.print_json(answer, view, explain=explain)
    else:
        answers.print_answer(answer)
        if explain:
            answers.print_explanation(answer, opened.scene_map.by_id)
    if not answer.ids and answer.value is None:
        raise typer.Exit(NO_MATCH)


def list_objects(
    scene: SceneOption = HERE,
    parts: Annotated[bool, typer.Option("--parts", help="Show each object's parts under it.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show the things as a table, and then the floor, walls and ceiling."""
    from openvoxel.edits.corrections import read_corrections
    from openvoxel.store.snapshot import Snapshot

    folder = Snapshot(scene)
    corrections = read_corrections(folder)
    scene_map = corrections.current_map(folder) or openvoxel.open(scene).scene_map
    if as_json:
        print(json.dumps(scene_map.model_dump(), indent=2))
    else:
        answers.print_objects(scene_map, corrections.metres_per_unit(folder), parts=parts)
