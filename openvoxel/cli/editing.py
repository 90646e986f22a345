"""Commands that correct a scene. They import torch only for a correction that needs the voxels."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from openvoxel.cli.options import HERE, Device, SceneOption
from openvoxel.cli.terminal import print_table, printable, showing_progress
from openvoxel.errors import QueryError

if TYPE_CHECKING:
    from openvoxel.edits.editor import Editor
    from openvoxel.scene import Scene

app = typer.Typer(help="Correct the objects. Other ids stay as they are.", no_args_is_help=True)

Id = Annotated[int, typer.Argument(metavar="ID", help="As `openvoxel list --parts` shows it.")]
Ids = Annotated[list[int], typer.Argument(metavar="ID...", help="As `openvoxel list --parts` shows them.")]
View = Annotated[str, typer.Argument(metavar="VIEW", help="The photo's name.")]
On = Annotated[
    list[str], typer.Argument(metavar="X,Y...", help="Pixels on the thing, from the photo's top left corner.")
]
Off = Annotated[list[str] | None, typer.Option(metavar="X,Y", help="A pixel that is not on it. Repeatable.")]


class Side(StrEnum):
    LENGTH = "length"
    WIDTH = "width"
    HEIGHT = "height"


@app.callback()
def _before_the_action(scene: SceneOption = HERE) -> None:
    """Lets -s stand on either side of it."""


@app.command()
def rename(
    context: typer.Context,
    id_: Id,
    name: Annotated[str, typer.Argument(help="A query for these words then finds it.")],
    scene: SceneOption = HERE,
) -> None:
    """Give an object or a part your own name, in place of its caption."""
    with _editor(context, scene) as editor:
        _report("Done", editor.rename(id_, name))


@app.command()
def merge(context: typer.Context, ids: Ids, scene: SceneOption = HERE) -> None:
    """Make several one. It keeps the first one's id and caption."""
    with _editor(context, scene) as editor:
        _report("Done", editor.merge(ids))


@app.command()
def split(context: typer.Context, id_: Id, scene: SceneOption = HERE) -> None:
    """Give back what was merged into an object, or else make objects of its parts. A part becomes one."""
    with _editor(context, scene) as editor:
        _report("Done", editor.split(id_))


@app.command()
def remove(context: typer.Context, ids: Ids, scene: SceneOption = HERE) -> None:
    """Take objects or parts out of answers, renderings and exports."""
    with _editor(context, scene) as editor:
        _report("Done", editor.remove(ids))


@app.command()
def point(
    context: typer.Context,
    view: View,
    on: On,
    overlay: Annotated[Path, typer.Option(metavar="OUT.png", help="Write the photo with the outline.")],
    off: Off = None,
    scene: SceneOption = HERE,
    device: Device = "auto",
) -> None:
    """Show what `cut` and `add` would take for these pixels. It changes nothing."""
    from openvoxel.cli.pictures import save_picture
    from openvoxel.export import drawing
    from openvoxel.export.destination import check_suffix

    clicks = _pixels(on), _pixels(off)
    check_suffix(overlay, (".png", ".jpg", ".jpeg"))
    with _opened(context, scene, device) as opened:
        if opened.holds_photo(overlay):
            raise QueryError(f"{overlay} is a photo of the capture.", "Write the picture elsewhere.")
        save_picture(overlay, drawing.overlay(opened.photo(view), opened.point(view, *clicks)))


@app.command()
def cut(
    context: typer.Context,
    view: View,
    on: On,
    off: Off = None,
    name: Annotated[str | None, typer.Option(help="Its name.", show_default="what it looks like")] = None,
    scene: SceneOption = HERE,
    device: Device = "auto",
) -> None:
    """Make a new object of a thing that grouping missed, by pointing at it in a photo."""
    clicks = _pixels(on), _pixels(off)
    with _opened(context, scene, device) as opened:
        correction = opened.cut(view, *clicks, name)
    _report("Done", correction)


@app.command()
def add(
    context: typer.Context,
    id_: Id,
    view: View,
    on: On,
    off: Off = None,
    scene: SceneOption = HERE,
    device: Device = "auto",
) -> None:
    """Give an object or a part a piece that it lacks, by pointing at that in a photo."""
    clicks = _pixels(on), _pixels(off)
    with _opened(context, scene, device) as opened:
        correction = opened.add_piece(id_, view, *clicks)
    _report("Done", correction)


@app.command()
def scale(
    context: typer.Context,
    id_: Id,
    side: Annotated[Side, typer.Argument(help="As `openvoxel list` shows them.")],
    metres: Annotated[float, typer.Argument(help="What that side truly measures.")],
    scene: SceneOption = HERE,
) -> None:
    """Give the scene a scale, from one known length of one thing."""
    with _editor(context, scene) as editor:
        _report("Done", editor.set_scale(id_, side.value, metres))
        if editor.entry(id_).partial:
            print(f"{id_} was seen only in part. Check that its {side} was seen whole.", file=sys.stderr)


@app.command()
def undo(context: typer.Context, scene: SceneOption = HERE) -> None:
    """Take back the last correction, which `history` shows."""
    with _editor(context, scene) as editor:
        _report("Undone", editor.undo())


@app.command()
def redo(context: typer.Context, scene: SceneOption = HERE) -> None:
    """Make the correction again that was undone last."""
    with _editor(context, scene) as editor:
        _report("Redone", editor.redo())


@app.command()
def history(context: typer.Context, scene: SceneOption = HERE) -> None:
    """Show the corrections, oldest first, and then those that `redo` would make again, in its order."""
    from openvoxel.edits.editor import current_corrections
    from openvoxel.store.folder import SceneFolder

    saved = current_corrections(SceneFolder(_folder(context, scene)))
    undone = [("undone", correction) for correction in reversed(saved.undone)]
    print_table(["step", "correction"], [*enumerate(saved.corrections, 1), *undone])


def _folder(context: typer.Context, scene: Path) -> Path:
    assert context.parent is not None
    return Path(context.parent.params["scene"] if scene == HERE else scene).absolute()


@contextmanager
def _editor(context: typer.Context, scene: Path) -> Iterator[Editor]:
    from openvoxel.edits.editor import Editor
    from openvoxel.store.folder import writing

    with writing(_folder(context, scene)) as folder:
        yield Editor(folder)


@contextmanager
def _opened(context: typer.Context, scene: Path, device: str) -> Iterator[Scene]:
    from openvoxel.scene import Scene

    with showing_progress() as progress:
        yield Scene(_folder(context, scene), device=device, progress=progress)


def _pixels(texts: list[str] | None) -> list[tuple[float, float]]:
    try:
        return [(float(x), float(y)) for x, y in (text.split(",") for text in texts or [])]
    except ValueError as error:
        raise QueryError("a pixel is not two numbers.", "Write each as X,Y, such as 320,240.") from error


def _report(outcome: str, correction: object) -> None:
    print(printable(f"{outcome}: {correction}"))
