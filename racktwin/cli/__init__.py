"""The `racktwin` command. Each command imports its work when it runs, so `--help` is instant."""

import io
import sys
from typing import Annotated

import typer

from racktwin import __version__
from racktwin.cli import (
    account,
    availability,
    calibrate,
    check,
    compare,
    demo,
    drill,
    evaluate,
    failures,
    headroom,
    init,
    inspect,
    plan,
    recommend,
    replay,
    serve,
    shed,
    simulate,
    sweep,
    telemetry,
    train,
    watch,
)
from racktwin.cli.provenance import WithProvenance
from racktwin.errors import RacktwinError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for module in (
    demo,
    init,
    check,
    inspect,
    simulate,
    compare,
    account,
    drill,
    availability,
    headroom,
    shed,
    train,
    evaluate,
    replay,
    calibrate,
    serve,
    recommend,
    watch,
    sweep,
):
    kind = WithProvenance if module in (simulate, compare, account) else None
    app.command(module.__name__.rpartition(".")[2], cls=kind)(module.command)
app.add_typer(plan.app, name="plan")
app.add_typer(telemetry.app, name="telemetry")
app.add_typer(failures.app, name="failures")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"racktwin {__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
) -> None:
    """A digital twin and AI-ops controller for GPU data centers. Start with: racktwin demo"""


def main() -> None:
    """Run a command. A mistake that the user can mend exits with status 2 and no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        app(prog_name="racktwin")
    except RacktwinError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"Error: {error}.", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("Error: not enough memory. Shorten the run, or use a smaller site or smaller files.", file=sys.stderr)
        sys.exit(2)
