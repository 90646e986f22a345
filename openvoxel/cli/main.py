"""The ``openvoxel`` program. Commands import what is heavy themselves, so that ``--help`` is instant."""

from __future__ import annotations

import gc
import inspect
import io
import os
import re
import sys
from collections.abc import Callable
from functools import wraps
from typing import Annotated

import typer

from openvoxel.cli import (
    asking,
    batch,
    demo,
    doctor,
    editing,
    evaluating,
    exporting,
    labelling,
    making,
    serving,
    updating,
    viewing,
)
from openvoxel.cli.options import BAD_INPUT
from openvoxel.cli.terminal import outlasting_its_reader, printable, show_log
from openvoxel.cli.wording import COMMAND_LINE
from openvoxel.errors import OpenVoxelError

# How Python, torch on a CPU and on a GPU, and OpenCV say it.
_NO_MEMORY = re.compile(r"MemoryError|can't allocate memory|Insufficient memory|bad_alloc")

app = typer.Typer(
    help="Group a 3D capture into objects, caption them, and find them by text.",
    epilog="Exit status: 0 done, 1 a query or goal found nothing, 2 bad input or set-up.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    making.run,
    making.build,
    making.group,
    making.caption,
    updating.update,
    asking.query,
):
    app.command()(command)
app.command("list")(asking.list_objects)
app.command("label")(labelling.label)
app.command("goal")(labelling.goal)
app.command("eval")(evaluating.evaluate)
app.command("view")(viewing.view)
app.command("serve")(serving.serve)
app.add_typer(editing.app, name="edit")
app.command("export")(exporting.export)
app.command("batch")(batch.batch)
app.command("doctor")(doctor.doctor)
app.command("settings")(making.list_settings)


def _with_verbose(command: Callable[..., None]) -> Callable[..., None]:
    """The command with one more option, which typer finds in its signature."""

    @wraps(command)
    def extended(*, verbose: bool, **arguments: object) -> None:
        if verbose:
            show_log()
        command(**arguments)

    signature = inspect.signature(command, eval_str=True)
    kind = Annotated[bool, typer.Option("--verbose", help="Show what each stage decides.")]
    verbose = inspect.Parameter("verbose", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=kind)
    extended.__signature__ = signature.replace(  # type: ignore[attr-defined]
        parameters=[*signature.parameters.values(), verbose]
    )
    return extended


for registered in (*app.registered_commands, *editing.app.registered_commands):
    assert registered.callback is not None
    registered.callback = _with_verbose(registered.callback)


def main() -> None:
    run_app(app, "openvoxel")


def start() -> None:
    """:func:`main` with a process to itself."""
    # Importing torch makes a million objects, which the collector would walk many times, and again at exit.
    if sys.argv[1:2] in (["query"], ["edit"]):
        gc.disable()
    elif sys.argv[1:2] in (["label"], ["goal"], ["export"]):
        gc.set_threshold(200_000)  # not for a server, whose garbage would pile up
    # Without huge pages, faults on fresh tensors take a fifth of the time of SAM 2's encoder on Linux.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # By default, idle threads spin for milliseconds, on a core that a working one may need.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    sys.stdout, sys.stderr = outlasting_its_reader(sys.stdout), outlasting_its_reader(sys.stderr)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows has a code page, which may lack a caption's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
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
    except Exception as error:
        if (message := _for_the_user(error)) is None:
            raise
        print(f"Error: {printable(message)}", file=sys.stderr)
        sys.exit(BAD_INPUT)


def _for_the_user(error: Exception) -> str | None:
    """None for a fault of ours, whose traceback a report needs."""
    if isinstance(error, OpenVoxelError):
        return error.worded(COMMAND_LINE)
    if isinstance(error, MemoryError) or _NO_MEMORY.search(f"{type(error).__name__} {error}"):
        return (
            "the memory ran out. Free some, or lower build.max_voxels or fit.max_voxels; on a GPU, "
            "--device cpu may have more. Finished work is kept."
        )
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'a file'} cannot be used ({error.strerror}). Check it and its disk."
    return None
