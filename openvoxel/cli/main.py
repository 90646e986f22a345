"""The ``openvoxel`` program. Commands import what is heavy themselves, so that ``--help`` is instant."""

from __future__ import annotations

import gc
import os
import sys

import typer

from openvoxel.cli import asking, batch, demo, editing, evaluating, exporting, labelling, making, viewing
from openvoxel.cli.terminal import printable
from openvoxel.errors import OpenVoxelError

BAD_INPUT = 2

app = typer.Typer(
    help="Group a 3D capture into objects, caption them, and find them by text.",
    epilog="Exit status: 0 done, 1 a query or goal found nothing, 2 bad input or set-up.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (demo.demo, making.run, making.build, making.group, making.caption, asking.query):
    app.command()(command)
app.command("list")(asking.list_objects)
app.command("label")(labelling.label)
app.command("goal")(labelling.goal)
app.command("eval")(evaluating.evaluate)
app.command("view")(viewing.view)
app.add_typer(editing.app, name="edit")
app.command("export")(exporting.export)
app.command("batch")(batch.batch)
app.command("settings")(making.list_settings)


def main() -> None:
    run_app(app, "openvoxel")


def start() -> None:
    """:func:`main` with a process to itself."""
    # Importing torch makes a million objects, which the collector would walk many times, and again at exit.
    gc.set_threshold(200_000)
    # Without huge pages, faults on fresh tensors take a fifth of the time of SAM 2's encoder on Linux.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    try:
        main()
    finally:
        gc.freeze()


def run_app(program: typer.Typer, name: str | None = None) -> None:
    # A damaged video gets our one error, and not the decoder's remarks besides.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "ERROR")
    try:
        program(prog_name=name)
    except OpenVoxelError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(BAD_INPUT)
