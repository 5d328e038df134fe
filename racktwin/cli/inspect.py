"""`racktwin inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from racktwin.cli import options, output
from racktwin.wording import counted


def command(
    file: Annotated[Path, typer.Argument(help="Jobs, weather, carbon, prices or telemetry; it may be gzipped.")],
    kind: Annotated[
        str | None, typer.Option(help="jobs, weather, carbon, price or telemetry. By default its content says.")
    ] = None,
    tz: options.Tz = None,
    map: options.Map = None,
    forecast_ports: Annotated[
        bool, typer.Option("--forecast-ports", help="Also forecast each InfiniBand port's next hour, and score that.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Show how an input file is understood."""
    from racktwin import telemetry
    from racktwin.telemetry.readers.result import check_map

    reading = telemetry.read(file, kind, tz=tz, map=map or ())
    check_map([reading])
    s = reading.summary()
    if forecast_ports:
        s["port_forecast"] = telemetry.forecast_ports(reading).summary()
    if as_json:
        return output.show_json(s)
    from racktwin.report.calibration import coverage
    from racktwin.report.tables import Table, number

    extras = "".join(f", {s[key]}" for key in ("carbon_basis", "currency") if key in s)
    print(f"{s['kind']} ({s['format']}{extras}): {counted(s['rows'], 'row')} from {s['start']} to {s['end']}\n")
    rows = [
        [name, *(number(c[stat], ",.2f") for stat in ("mean", "min", "max")), number(c["missing"])]
        for name, c in s["columns"].items()
    ]
    output.show_table(Table(["Column", "Mean", "Min", "Max", "Missing"], rows))
    output.show_notes([*(coverage(s) if "gaps" in s else ()), *reading.account()])
    if forecast_ports:
        from racktwin.report import ports

        for sentence, table in (ports.next_hour(s["port_forecast"]), ports.scores(s["port_forecast"])):
            print(f"\n{sentence}\n")
            output.show_table(table)
