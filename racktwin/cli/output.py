"""Showing results on stdout, and progress on stderr."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from racktwin.storage import to_json

if TYPE_CHECKING:
    from racktwin.report.tables import Table

TUNING = "Tuning the policy for this site, which is kept for the next run"
_QUIET_S = 10.0


def show_json(result: dict[str, Any]) -> None:
    sys.stdout.write(to_json(result))


def show_table(table: "Table", header: bool = True) -> None:
    """Print a table. Cells are plain text, and wrap rather than lose characters."""
    from rich import box
    from rich.console import Console
    from rich.table import Table as RichTable

    shown = RichTable(box=box.SIMPLE_HEAD, show_header=header, show_edge=False, pad_edge=False)
    for name, numeric in zip(table.columns, table.numeric, strict=True):
        shown.add_column(name, justify="right" if numeric else "left", overflow="fold")
    for row in table.rows:
        shown.add_row(*row)
    Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 140).print(shown, "")


def show_cards(rows: list[list[str]]) -> None:
    from racktwin.report.tables import Table

    show_table(Table(["", "", ""], rows), header=False)


def show_inputs(origins: dict[str, Any]) -> None:
    for name, origin in origins.items():
        label = " (synthetic)" if origin["synthetic"] and "synthetic" not in origin["source"] else ""
        print(f"{name}: {'; '.join([origin['source'] + label, *origin['notes']])}")


def show_notes(notes: list[str]) -> None:
    for note in notes:
        print(f"- {note}")


def show_ending(result: dict[str, Any]) -> None:
    if "what_if" in result:
        from racktwin.report.calibration import what_if

        print("", *what_if(result["what_if"]), sep="\n")
    for warning in result.get("warnings", ()):
        print(f"Warning: {warning}")
    if "report" in result:
        print(f"Report: {result['report']}")


def warn_of_compiling() -> None:
    """Say why the first run is slow."""
    from racktwin.twin.twin import engine_is_compiled

    if not engine_is_compiled():
        print("Compiling the engine. This takes up to a minute, once.", file=sys.stderr)


@contextmanager
def stages(compiles: bool = True) -> Iterator[Callable[[str], Callable[[float], None]]]:
    """Yield a function that starts a named progress bar. Without a terminal, long stages log a line now and then."""
    from rich.console import Console
    from rich.progress import Progress

    if compiles:
        warn_of_compiling()
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False) as bars:

        def stage(name: str) -> Callable[[float], None]:
            bar, told = bars.add_task(name, total=1.0, visible=False), None

            def tell(share: float) -> None:
                nonlocal told
                bars.update(bar, completed=share, visible=True)
                told = time.monotonic() if told is None else told
                if not console.is_terminal and time.monotonic() - told > _QUIET_S:
                    told = time.monotonic()
                    print(f"{name}: {share:.0%}", file=sys.stderr)

            return tell

        yield stage
