"""`racktwin watch`."""

import logging
import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from racktwin.cli import options, output
from racktwin.client import NoAnswerError
from racktwin.errors import RacktwinError

if TYPE_CHECKING:
    from racktwin.watch.rounds import Watch

log = logging.getLogger("racktwin.watch")


def _saved(totals: dict[str, Any]) -> str:
    work = "" if totals["work_share"] is None else f", with jobs at {totals['work_share']:.0%} of their speed"
    return (
        f"In {totals['hours']:,.2f} h at {totals['site']} the advice would have saved {totals['saved_kwh']:z,.1f} kWh "
        f"and {totals['saved_co2e_kg']:z,.1f} kg CO2e for the same work{work}. That is simulated"
        f"{', on synthetic inputs' * totals['synthetic']}. {totals['changes']:,} changes were made to jobs."
    )


def _keep_watching(watch: "Watch", every_s: float) -> None:
    """Go on until Ctrl-C or SIGTERM. Only a mistake that the first round shows ends it before."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    first = True
    try:
        while True:
            try:
                log.info("%s", watch.round()["verdict"])
            except RacktwinError as error:
                if first and not isinstance(error, NoAnswerError):
                    raise
                log.warning("%s Trying again in %g s.", error, every_s)
            first = False
            time.sleep(every_s)
    except KeyboardInterrupt:
        watch.undo()


def command(
    site: Annotated[str, typer.Option(help="This cluster's name in the service's scenario.")],
    url: Annotated[str, typer.Option(envvar="RACKTWIN_URL", help="The running service.")] = "http://127.0.0.1:8000",
    apply: Annotated[
        bool, typer.Option("--apply", help="Set waiting jobs' order, caps and starts with scontrol.")
    ] = False,
    first_jobs: Annotated[
        int, typer.Option(min=1, max=2000, help="How many waiting jobs, from the head of the order, --apply changes.")
    ] = 20,
    every_s: Annotated[int, typer.Option(min=1, max=240, help="Seconds between rounds.")] = 60,
    once: Annotated[bool, typer.Option("--once", help="Make one round, and leave its changes standing.")] = False,
    state: Annotated[Path, typer.Option(help="Folder for the record of savings and changes.")] = Path("runs/watch"),
    as_json: options.Json = False,
) -> None:
    """Report a live Slurm's queue to the service, finish and review bookings, and record what advice would save."""
    from racktwin.watch.record import open_record
    from racktwin.watch.rounds import Watch

    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%dT%H:%M:%S%z")
    log.setLevel(logging.INFO)
    with open_record(state) as record:
        watch = Watch(url, site, record, apply, first_jobs)
        if once:
            log.info("%s", watch.round()["verdict"])
        else:
            _keep_watching(watch, every_s)
        totals = record.totals(site)
    if as_json:
        return output.show_json(totals | {"state": str(state)})
    print(_saved(totals))
