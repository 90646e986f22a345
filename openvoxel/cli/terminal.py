"""Tables on standard output, and progress on standard error."""

from __future__ import annotations

import errno
import io
import logging
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TextIO

from openvoxel.cli.wording import COMMAND_LINE
from openvoxel.messages import worded
from openvoxel.progress import Progress

# rich is imported where it is used, since a quick command would wait for it.
if TYPE_CHECKING:
    from rich import progress as bars

SECONDS_BETWEEN_LINES = 15
PIPE_WIDTH = 10_000


def printable(text: str) -> str:
    """Keeps control codes in captions and file names away from the terminal."""
    return "".join(character if character.isprintable() or character == "\n" else " " for character in text)


class _Pipe(io.FileIO):
    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            # Windows reports a closed pipe as an invalid argument.
            if error.errno not in (errno.EPIPE, errno.EINVAL):
                raise
            return len(content)


def outlasting_its_reader(stream: TextIO) -> TextIO:
    """Once `head` has had enough, the rest is dropped, and the command ends as it would have."""
    if not isinstance(stream, io.TextIOWrapper) or stream.isatty():
        return stream
    buffer = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(
        buffer, stream.encoding, stream.errors, line_buffering=stream.line_buffering or stream.write_through
    )


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The last column wraps on a terminal; in a pipe, a row is always one line."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for title in header:
        table.add_column(title, no_wrap=title != header[-1])
    for row in rows:
        table.add_row(*(Text(printable(str(cell)).replace("\n", " ")) for cell in row))
    if sys.stdout.isatty():
        Console().print(table)
    else:
        for line in Console(width=PIPE_WIDTH).render_lines(table, pad=False):
            print("".join(segment.text for segment in line).rstrip())


def point(values: Iterable[float], separator: str = ", ") -> str:
    return separator.join(f"{value:.2f}" if abs(value) >= 0.1 else f"{value:.2g}" for value in values)


class _Bars(Progress):
    def __init__(self, display: bars.Progress) -> None:
        self._display = display
        self._tasks: dict[str, bars.TaskID] = {}

    def update(self, task: str, done: int, total: int) -> None:
        if task not in self._tasks:
            self._tasks[task] = self._display.add_task(task)
        self._display.update(self._tasks[task], completed=done, total=total)

    def note(self, message: str) -> None:
        self._display.console.print(
            printable(worded(message, COMMAND_LINE)), markup=False, emoji=False, highlight=False
        )


class _Lines(Progress):
    """For log files, where a bar would show only once it is full."""

    def __init__(self) -> None:
        self._started: dict[str, float] = {}
        self._printed: dict[str, float] = {}

    def update(self, task: str, done: int, total: int) -> None:
        now = time.monotonic()
        if done == 0 or task not in self._started:
            self._started[task] = self._printed[task] = now
        elif done == total:
            self.note(f"{task}: {total} done in {timedelta(seconds=round(now - self._started[task]))}")
        elif now - self._printed[task] > SECONDS_BETWEEN_LINES:
            left = (now - self._started[task]) * (total - done) / done
            self.note(f"{task}: {done} of {total}, {timedelta(seconds=round(left))} left")
            self._printed[task] = now

    def note(self, message: str) -> None:
        print(printable(worded(message, COMMAND_LINE)), file=sys.stderr, flush=True)


@contextmanager
def showing_progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    from rich import progress as bars
    from rich.console import Console

    columns = ("{task.description}", bars.BarColumn(), bars.MofNCompleteColumn())
    time_left = bars.TimeRemainingColumn(elapsed_when_finished=True)
    with bars.Progress(
        *columns, time_left, console=Console(stderr=True), speed_estimate_period=600, redirect_stdout=False
    ) as display:
        yield _Bars(display)


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a progress bar puts its own stream in the place of standard error.
        print(printable(self.format(record)), file=sys.stderr, flush=True)


def show_log() -> None:
    """Our own log, and not the libraries', whose lines may hold a server's address or key."""
    handler, logger = _Log(), logging.getLogger("openvoxel")
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s", "%H:%M:%S"))
    logger.handlers[:] = [handler]
    logger.setLevel(logging.INFO)
