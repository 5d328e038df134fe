"""`racktwin telemetry pull` and `push`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from racktwin.cli import options, output
from racktwin.wording import counted

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Read from InfluxDB or Prometheus, and write to InfluxDB. Tokens come from INFLUX_TOKEN or PROMETHEUS_TOKEN.",
)
Url = Annotated[str, typer.Option(help="The server, such as http://localhost:8086.")]
Bucket = Annotated[str, typer.Option(help="The bucket; for 1.x, the database or DATABASE/POLICY.")]
Timeout = Annotated[float, typer.Option(min=0.1, max=86_400, help="Seconds to wait for the server.")]


@app.command()
def pull(
    url: Url,
    bucket: Annotated[
        str | None, typer.Option(help="InfluxDB's bucket or database. Without one, the server is Prometheus.")
    ] = None,
    start: Annotated[str | None, typer.Option(help="Start in UTC. By default the period ends now.")] = None,
    days: Annotated[float, typer.Option(help="Length of the period.")] = 7.0,
    every: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=86_400,
            help="Seconds of server-side means; 0 is every point. By default 300, or 0 for what push wrote.",
        ),
    ] = None,
    map: options.Map = None,
    timeout: Timeout = 120.0,
    out: Annotated[Path, typer.Option(help="The Parquet file to write.")] = Path("telemetry.parquet"),
    as_json: options.Json = False,
) -> None:
    """Find what a server holds, and copy a period of it to a Parquet file."""
    from racktwin.report import calibration
    from racktwin.telemetry import servers
    from racktwin.telemetry.measured.mapping import Map
    from racktwin.telemetry.pulling.to_parquet import to_parquet
    from racktwin.telemetry.readers.parsing.columns import read_map

    server = servers.connect(url, bucket, timeout_s=timeout)
    with output.stages(compiles=False) as stage:
        puller = servers.puller(server, Map(read_map(map or ())), every)
        result: dict[str, Any] = to_parquet(puller, out, start, days, stage("Pulling")) | {
            "server": server.url,
            "bucket": bucket,
        }
    if as_json:
        return output.show_json(result)
    print(f"{counted(result['rows'], 'row')} from {server}, laid out as: {'; '.join(result['layouts'])}.\n")
    output.show_table(calibration.channels_table(result))
    ignored = [f"ignored {', '.join(result['ignored'])}"] if result["ignored"] else []
    output.show_notes(
        [*calibration.coverage(result), *(f"cleaned {n:,}: {what}" for what, n in result["cleaned"].items()), *ignored]
    )
    print(f"Wrote {out}")


@app.command()
def push(
    file: Annotated[list[str], typer.Argument(help="Telemetry files, or the folder of a simulated run.")],
    url: Url,
    bucket: Bucket,
    org: Annotated[str | None, typer.Option(help="For 2.x, the organisation. By default INFLUX_ORG.")] = None,
    start: Annotated[
        str | None, typer.Option(help="Where times that count from zero begin, or the first time to write.")
    ] = None,
    tz: options.Tz = None,
    map: options.Map = None,
    timeout: Timeout = 120.0,
    as_json: options.Json = False,
) -> None:
    """Clean telemetry and write it to a bucket. Doing so again changes nothing."""
    from racktwin.errors import InputError
    from racktwin.telemetry import influx, read_telemetry

    server = influx.Server(url, bucket, org=org, timeout_s=timeout)
    reading = read_telemetry(file, start=start, tz=tz, map=map or ())
    if reading.relative:
        raise InputError(f"{reading.title}: its times count from an unknown start. Give that with --start.")
    with output.stages(compiles=False) as stage:
        rows = influx.push(server, reading.frame, stage("Pushing"))
    if as_json:
        return output.show_json(reading.summary() | {"rows": rows, "server": server.url, "bucket": bucket})
    output.show_notes(reading.account())
    print(
        f"Wrote {counted(rows, 'row')} to {server}, from {reading.times.iloc[0].isoformat()} to "
        f"{reading.times.iloc[-1].isoformat()}."
    )
