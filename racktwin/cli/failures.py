"""`racktwin failures`: train, evaluate, predict, anomalies, simulate and maintain."""

from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from racktwin.cli import options, output
from racktwin.errors import ConfigError
from racktwin.storage import check_writable
from racktwin.wording import counted

if TYPE_CHECKING:
    from racktwin.telemetry.failures import Fleet

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Predict hardware failures, and act on them.")

Files = Annotated[
    list[str], typer.Argument(help="Devices' telemetry: files, InfluxDB or Prometheus; or an error log or a history.")
]
TableOut = Annotated[Path, typer.Option(help="A .parquet or .csv file.")]
Top = Annotated[int, typer.Option(min=1, help="Devices to show.")]


class Split(StrEnum):
    devices = "devices"
    time = "time"


@dataclass
class Data:
    """The flags that say how to read a fleet."""

    events: Annotated[Path | None, typer.Option(help="A table of failures, with a time and a device or host.")] = None
    bucket: Annotated[str | None, typer.Option(help="InfluxDB's bucket.")] = None
    start: Annotated[str | None, typer.Option(help="Start in UTC. By default a file's own.")] = None
    days: Annotated[float | None, typer.Option(help="Length of the period. By default all of a file, or 7.")] = None
    tz: options.Tz = None
    map: options.Map = None

    def read(self, files: list[str]) -> "Fleet":
        from racktwin.telemetry.failures import read_fleet

        given: dict[str, Any] = asdict(self) | {"map": self.map or ()}
        return read_fleet(files, **given)


@dataclass
class Aim:
    """The flags that say what to predict, and when to alarm."""

    horizon_days: Annotated[float, typer.Option(help="How far ahead to predict.")] = 7.0
    false_alarms: Annotated[float, typer.Option(help="Share of sound devices that may alarm over the data.")] = 0.01
    miss_cost: Annotated[
        float | None, typer.Option(help="Alarm by costs instead: a missed failure costs this many false alarms.")
    ] = None


def _show_scores(result: dict[str, Any], as_json: bool) -> None:
    from racktwin.report import failures

    if as_json:
        return output.show_json(result)
    print(failures.opening(result), end="\n\n")
    output.show_table(failures.ranking_table(result))
    print(failures.verdict(result), end="\n\n")
    output.show_cards(failures.alarm_cards(result))
    output.show_notes([f"signals: {', '.join(result['signals'])}", *result["notes"]])
    output.show_ending(result)


def _show_ranked(opening: str, result: dict[str, Any], as_json: bool) -> None:
    from racktwin.report import failures

    if as_json:
        return output.show_json(result)
    print(f"{opening}{' The data is simulated.' * result['simulated']}\n")
    output.show_table(failures.risk_table(result["top"]))
    failed = result["failed_already"]
    gone = [f"left out {counted(failed, 'device')} that failed already"] * bool(failed)
    output.show_notes([*gone, *result["notes"], *(f"Warning: {text}" for text in result.get("warnings", ()))])
    print(f"Wrote {counted(result['rows'], 'row')} to {result['out']}")


@app.command()
@options.with_flags(aim=Aim, data=Data)
def train(
    files: Files,
    aim: Aim,
    data: Data,
    out: options.Out = Path("runs/failure-model"),
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Train a failure model, and score it on devices that it has not seen."""
    from racktwin.studies.failure_models import train_into

    check_writable(out)
    with output.stages(compiles=False) as stage:
        result = train_into(out, data.read(files), **asdict(aim), seed=seed, progress=stage("Training"))
    _show_scores(result, as_json)


@app.command()
@options.with_flags(aim=Aim, data=Data)
def evaluate(
    files: Annotated[
        list[str], typer.Argument(help="The data, after a trained model's folder if that is to be scored.")
    ],
    aim: Aim,
    data: Data,
    split: Annotated[
        Split, typer.Option(help="Score on unseen devices, or on the last 30% of the time.")
    ] = Split.devices,
    test_from: Annotated[str | None, typer.Option(help="Score on the time from this date.")] = None,
    repeats: Annotated[int, typer.Option(min=1, max=100, help="Ways to deal the devices into five folds.")] = 3,
    out: options.Out = Path("runs/failure-scores"),
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Score a trained model, or the training itself, beside the simple rules."""
    from racktwin.report.failures import scores_report
    from racktwin.studies.outputs import save
    from racktwin.telemetry.failures import evaluate_model, evaluate_training, load_model

    check_writable(out)
    if Path(files[0], "model.json").exists():
        if aim != Aim() or split != Split.devices or test_from or repeats != 3 or seed:
            raise ConfigError("A trained model keeps its own horizon and threshold, and is scored on all of the data.")
        scores = evaluate_model(load_model(files[0]), data.read(files[1:]))
    else:
        with output.stages(compiles=False) as stage:
            how: dict[str, Any] = {"split": split.value, "test_from": test_from, "repeats": repeats, "seed": seed}
            scores = evaluate_training(data.read(files), **asdict(aim), **how, progress=stage("Scoring"))
    _show_scores(save(out, scores, scores_report(scores)), as_json)


@app.command()
@options.with_flags(data=Data)
def predict(
    model: Annotated[Path, typer.Argument(help="The folder that `failures train` wrote.")],
    files: Files,
    data: Data,
    all_times: Annotated[bool, typer.Option("--all-times", help="Write every period, not only the latest.")] = False,
    top: Top = 20,
    out: TableOut = Path("runs/risks.parquet"),
    as_json: options.Json = False,
) -> None:
    """Rank devices by their risk of failing, with reasons."""
    from racktwin.studies.failure_models import ranked
    from racktwin.studies.outputs import check_table_path, save_table
    from racktwin.telemetry.failures import load_model

    check_table_path(out)
    trained, fleet = load_model(model), data.read(files)
    save_table(out, table := trained.predict(fleet, all_times))
    result = ranked(fleet, table, top) | {"threshold": trained.threshold, "horizon_days": trained.horizon_days}
    opening = (
        f"{result['alarms']:,} of {result['devices']:,} devices have more than a {trained.threshold:.2%} risk of "
        f"failing within {counted(trained.horizon_days, 'day')}."
    )
    _show_ranked(opening, result | {"warnings": trained.misfits(fleet), "out": str(out)}, as_json)


@app.command()
@options.with_flags(data=Data)
def anomalies(
    files: Files,
    data: Data,
    top: Top = 20,
    out: TableOut = Path("runs/anomalies.parquet"),
    as_json: options.Json = False,
) -> None:
    """Rank devices by how they stand out from their peers. This needs no failures."""
    from racktwin.studies.failure_models import ranked
    from racktwin.studies.outputs import check_table_path, save_table
    from racktwin.telemetry import failures

    check_table_path(out)
    fleet = data.read(files)
    save_table(out, table := failures.anomalies(fleet))
    opening = (
        f"The oddest of {counted(len(table), 'device')}. A score of 2 is one in a hundred, and is no risk of failing."
    )
    _show_ranked(opening, ranked(fleet, table, top) | {"out": str(out)}, as_json)


@app.command()
@options.with_inputs
def simulate(
    source: options.Source,
    inputs: options.Inputs,
    every_hours: Annotated[int, typer.Option(min=1, help="Time between readings.")] = 6,
    site: options.SiteName = None,
    out: TableOut = Path("runs/gpus.parquet"),
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Write simulated GPU telemetry with failures, in DCGM's names."""
    from racktwin.studies.outputs import check_table_path, save_table
    from racktwin.telemetry import load_scenario
    from racktwin.telemetry.failures.synthetic import emit, in_dcgm_names

    check_table_path(out)
    built, period = load_scenario(source, seed=seed, default_days=28, **inputs.keywords()).choose(site).only()
    with output.stages() as stage:
        save_table(out, table := in_dcgm_names(emit(built, period, every_hours, seed, stage("Simulating"))))
    result = {"figures": "simulated", "rows": len(table), "failures": int(table["failure"].sum()), "out": str(out)}
    if as_json:
        return output.show_json(result)
    print(f"Wrote {result['rows']:,} simulated readings with {result['failures']:,} GPU failures to {out}")


@app.command()
@options.with_inputs
def maintain(
    inputs: options.Inputs,
    source: options.Source = "llama3-16k",
    model: Annotated[
        Path | None, typer.Option(help="A trained model. By default one learns from a simulated past.")
    ] = None,
    runs: Annotated[int, typer.Option(min=2, max=1000, help="Runs, each with other failures.")] = 8,
    site: options.SiteName = None,
    out: options.Out = Path("runs/maintain"),
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Compare no prediction, a counter rule, a model and perfect knowledge on the GPU-hours that the twin loses."""
    from racktwin.report import failures
    from racktwin.studies.maintenance import compare_maintenance
    from racktwin.studies.outputs import save
    from racktwin.telemetry import load_scenario
    from racktwin.telemetry.failures import load_model

    check_writable(out)
    trained = load_model(model) if model else None
    built, period = load_scenario(source, seed=seed, default_days=28, **inputs.keywords()).choose(site).only()
    with output.stages() as stage:
        summary = compare_maintenance(built, period, trained, runs=runs, seed=seed, progress=stage("Comparing"))
    result = save(out, summary, failures.maintenance_report(summary))
    if as_json:
        return output.show_json(result)
    print(failures.maintenance_opening(result), end="\n\n")
    output.show_table(failures.maintenance_table(result))
    output.show_ending(result)
