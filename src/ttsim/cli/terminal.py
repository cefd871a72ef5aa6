"""Everything that the commands print. Text is shown as it is: never as markup, never as an escape sequence."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from ttsim.errors import InputError

Cell = str | tuple[str, str]
"""Text, or text and its style."""

_GAP = "  "
_NARROWEST_COLUMN = 24
_displays: list[Progress] = []


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit.


class Terminal:
    """Long lines are wrapped only on a terminal: files and pipes have no edge."""

    def __init__(self, stream: TextIO | None = None, *, stderr: bool = False) -> None:
        self._console = _Console(file=stream or (sys.stderr if stderr else sys.stdout))
        self._width = self._console.width if self._console.file.isatty() else sys.maxsize

    def line(self, *cells: Cell) -> None:
        self._print(self._wrapped(Text(), Text.assemble(*map(self._text, cells))))

    def table(self, rows: Iterable[Sequence[Cell]], header: Sequence[str] = ()) -> None:
        """Print aligned columns. A title that starts with > aligns its column to the right.

        Only the last column is wrapped, or moved below its row, so that no number or name is cut in two.
        """
        titles = [[(title.lstrip(">"), "bold") for title in header]] if header else []
        cells = [list(map(self._text, row)) for row in (*titles, *rows)]
        widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
        room = self._width - sum(widths[:-1]) - len(_GAP) * (len(widths) - 1)
        lines = []
        for row in cells:
            for cell, width, title in zip(row, widths, header or [""] * len(row), strict=True):
                if title.startswith(">"):
                    cell.pad_left(width - cell.cell_len)
                elif cell is not row[-1]:
                    cell.pad_right(width - cell.cell_len)
            *leading, last = row
            start = Text(_GAP).join([*leading, Text()])
            if room >= min(widths[-1], _NARROWEST_COLUMN):
                lines += self._wrapped(start, last)
            else:
                lines += [start, *(self._wrapped(Text(2 * _GAP), last) if last else ())]
        self._print(lines)

    def verbatim(self, text: str) -> None:
        """For a program to read. The text must hold no control characters but line ends."""
        with self._explaining():
            print(text, file=self._console.file, flush=True)

    def _wrapped(self, start: Text, text: Text) -> list[Text]:
        room = max(self._width - start.cell_len, 1)
        first, *rest = [text] if text.cell_len <= room else text.wrap(self._console, room)
        return [Text.assemble(start, first), *(Text.assemble(" " * start.cell_len, line) for line in rest)]

    def _print(self, lines: Sequence[Text]) -> None:
        with _progress_hidden(), self._explaining():
            for line in lines:
                line.rstrip()
                self._console.print(line, soft_wrap=True)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # Python would try what is left in the buffer again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._console.file.fileno())
            # A reader that has seen enough is no failure, and the command may still have files to write.
            if not isinstance(error, BrokenPipeError):
                raise InputError(f"cannot print the result: {error.strerror}") from error

    def _text(self, cell: Cell) -> Text:
        text, style = (cell, "") if isinstance(cell, str) else cell
        encoding = self._console.encoding
        return Text(printable(text).encode(encoding, "backslashreplace").decode(encoding), style)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A function that shows what is being done, on a line that vanishes afterwards. Silent unless on a terminal."""
    columns = SpinnerColumn("line"), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as display:
        task = display.add_task("Starting")
        _displays.append(display)
        try:
            yield lambda activity: display.update(task, description=printable(activity))
        finally:
            _displays.remove(display)


@contextmanager
def _progress_hidden() -> Iterator[None]:
    """What is printed would otherwise land at the end of the progress line."""
    shown = [display for display in _displays if not display.disable]
    for display in shown:
        display.stop()
    yield
    for display in shown:
        display.start()


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
