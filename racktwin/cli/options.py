"""Arguments and flags that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from racktwin.runner import Runner

Source = Annotated[str, typer.Argument(help="A preset, a site file or a scenario file.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]
Out = Annotated[Path, typer.Option(help="Folder for the results.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seed of synthetic inputs and of all other chance.")]
Tz = Annotated[str | None, typer.Option(help="Zone of times that state none, such as Europe/Berlin or +01:00.")]
Map = Annotated[list[str] | None, typer.Option("--map", help="name=Column[:unit], or a TOML file of such lines.")]
Set = Annotated[list[str] | None, typer.Option("--set", help="Change a site key, such as power.redundancy=2N.")]
Bucket = Annotated[str | None, typer.Option(help="Where --telemetry is InfluxDB, its bucket.")]
Weather = Annotated[list[str] | None, typer.Option(help="EPW, Open-Meteo, a table, or synthetic:REGION.")]
Carbon = Annotated[list[str] | None, typer.Option(help="Electricity Maps, GB API, WattTime or a table.")]
Price = Annotated[list[str] | None, typer.Option(help="A table of electricity prices.")]
Start = Annotated[str | None, typer.Option(help="Start in UTC, such as 2023-06-01. By default the files' own.")]
Prices = Annotated[Path | None, typer.Option(help="A TOML file of your own prices. The defaults are assumptions.")]
Years = Annotated[float, typer.Option(help="The period of ownership.")]
Policies = Annotated[
    list[str] | None,
    typer.Option(
        help="A policy's folder, or TASK:KIND, where KIND is constant, rule, optimiser or shipped. "
        "Give at most one each for placement, for cooling, and for scheduling, dispatch or flexibility."
    ),
]
Step = Annotated[float, typer.Option(help="Seconds between readings and between a policy's actions.")]
AsRecorded = Annotated[bool, typer.Option("--as-recorded", help="Start each job when the trace says that it started.")]
SiteName = Annotated[str | None, typer.Option("--site", help="One site of a scenario that has several.")]


class TaskName(StrEnum):
    cooling = "cooling"
    scheduling = "scheduling"
    scheduling_v1 = "scheduling-v1"
    placement = "placement"
    placement_v1 = "placement-v1"
    dispatch = "dispatch"
    flexibility = "flexibility"


Task = Annotated[TaskName, typer.Argument(help="The control problem.")]
TaskSource = Annotated[
    str | None, typer.Argument(help="A preset, site file or scenario file. Each task has a default.")
]
Objective = Annotated[str | None, typer.Option(help="What scheduling minimises: energy (the default), carbon or cost.")]
Pausing = Annotated[bool, typer.Option("--pausing", help="Let placement pause long jobs, and move them.")]
At = Annotated[str | None, typer.Option(help="Take this past moment for now, to try advice on history.")]
Placer = Annotated[
    str, typer.Option(help="shipped, rule, constant, a trained policy's folder, or an evaluation's, for its winner.")
]


def settings(texts: list[str] | None) -> dict[str, Any]:
    """Parse `--set` flags."""
    from racktwin.config import parse_setting

    return dict(parse_setting(text) for text in texts or ())


@dataclass
class Flags:
    """A group of flags that has `--map` and `--set` among them."""

    def keywords(self) -> dict[str, Any]:
        """Return the flags as arguments of the function that loads what they name."""
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        changes = settings(given.pop("set"))
        return given | {"map": given["map"] or (), "settings": changes}

    def without_solar(self) -> dict[str, Any]:
        """Return `keywords` for a study of the worst case, which needs no output of a site's solar plant."""
        given = self.keywords()
        return given | {"settings": given["settings"] | {"solar_kw": 0}}


@dataclass
class Inputs(Flags):
    """The INPUTS flags. What is left out is synthetic."""

    jobs: Annotated[list[str] | None, typer.Option(help="Job trace: sacct, SWF, Philly, Alibaba or a table.")] = None
    load: Annotated[float | None, typer.Option(help="Loop, thin or repeat jobs to this share of capacity.")] = None
    it_load: Annotated[float | None, typer.Option(help="Hold every GPU at this share of its range, with no jobs.")] = (
        None
    )
    weather: Weather = None
    carbon: Carbon = None
    price: Price = None
    start: Start = None
    days: Annotated[float | None, typer.Option(help="Length of the period.")] = None
    telemetry: Annotated[
        list[str] | None, typer.Option(help="Take load and weather from measurements, for a what-if.")
    ] = None
    bucket: Bucket = None
    tz: Tz = None
    map: Map = None
    set: Set = None


@dataclass
class Measured(Flags):
    """The flags that say which telemetry to read."""

    telemetry: Annotated[
        list[str],
        typer.Option(
            help="A file, a run's folder, or InfluxDB's or Prometheus's address; may be repeated, and may be weather."
        ),
    ]
    weather: Annotated[list[str] | None, typer.Option(help="Measured weather, where the telemetry has none.")] = None
    bucket: Bucket = None
    start: Annotated[str | None, typer.Option(help="Start in UTC. By default a file's own, or --days before now.")] = (
        None
    )
    days: Annotated[float | None, typer.Option(help="Length of the period. By default all of a file, or 7.")] = None
    tz: Tz = None
    map: Map = None
    set: Set = None

    def keywords(self) -> dict[str, Any]:
        given = super().keywords()
        given["telemetry"] = [*self.telemetry, *(given.pop("weather") or ())]
        return given


@dataclass
class Spread:
    """The flags that say where cases run."""

    workers: Annotated[
        int | None, typer.Option(min=1, help="Processes. By default one for each core in sweep and train, else one.")
    ] = None
    dask: Annotated[str | None, typer.Option(help="Or a Dask scheduler's address, such as tcp://127.0.0.1:8786.")] = (
        None
    )

    def runner(self, usual: int | None = 1) -> Runner:
        return Runner(self.workers or usual, self.dask)


def with_flags(**groups: type) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Offer the fields of each class as flags, and pass them to the command as the argument of that name."""
    flags = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def gathered(**given: Any) -> None:
            made = {name: groups[name](**{flag: given.pop(flag) for flag in flags[name]}) for name in groups}
            command(**made, **given)

        parameters = [
            flag.replace(kind=flag.KEYWORD_ONLY)
            for parameter in inspect.signature(command).parameters.values()
            for flag in (flags[parameter.name].values() if parameter.name in flags else [parameter])
        ]
        gathered.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return gathered

    return decorate


with_inputs = with_flags(inputs=Inputs)
