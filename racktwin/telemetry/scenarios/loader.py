"""From a preset, a site file or a scenario file, and any inputs given beside it, to sites that are ready to run."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from racktwin.errors import ConfigError, suggest
from racktwin.telemetry.measured.mapping import Map
from racktwin.telemetry.readers.parsing.columns import read_map
from racktwin.telemetry.readers.result import Reading, check_map
from racktwin.telemetry.scenarios import synthetic, workload
from racktwin.telemetry.scenarios.align import hours_before, on_grid
from racktwin.telemetry.scenarios.carbon_forecast import read_archive
from racktwin.telemetry.scenarios.from_telemetry import MeasuredPeriod
from racktwin.telemetry.scenarios.grid_terms import with_limits, with_solar, with_tariff
from racktwin.telemetry.scenarios.remote import read_measurements, shown
from racktwin.telemetry.scenarios.resolve import SERIES, Paths, ResolvedScenario, resolve_scenario
from racktwin.telemetry.scenarios.schema import Files, Links, ScenarioFile
from racktwin.telemetry.scenarios.site_workload import Work, share_out
from racktwin.telemetry.scenarios.sources import Source
from racktwin.twin.faults import Fault
from racktwin.twin.inputs import Inputs, Origin, utc
from racktwin.twin.physics.time_units import DAY_S
from racktwin.twin.site.layout import Layout
from racktwin.twin.site.schema import Site

CELL_S = 300.0
DEFAULT_START = "2023-06-05"


@dataclass(frozen=True, eq=False)
class Scenario:
    """Sites that are ready to run, as `load_scenario` returns them.

    `site, inputs = scenario.only()` unpacks a single one.

    Attributes:
        sites: Each site and its inputs, by name. All cover the same period.
        links: Bandwidth, energy and latency of the network between sites.
        latencies_ms: Latencies of the pairs of sites that differ from that.
        longest_job_s: The length to which longer jobs were cut.
    """

    sites: dict[str, tuple[Site, Inputs]]
    links: Links = field(default_factory=Links)
    latencies_ms: dict[frozenset[str], float] = field(default_factory=dict)
    longest_job_s: float = math.inf

    @property
    def start(self) -> pd.Timestamp:
        """Return the run's first moment, in UTC."""
        return next(iter(self.sites.values()))[1].start

    @property
    def duration_s(self) -> float:
        """Return the run's length."""
        return next(iter(self.sites.values()))[1].duration_s

    @property
    def end(self) -> pd.Timestamp:
        """Return the run's last moment, in UTC."""
        return self.start + pd.Timedelta(seconds=self.duration_s)

    def described(self) -> dict[str, dict[str, Any]]:
        """Return the origin of each site's inputs; a trace that they share stands once."""
        each = {name: inputs.described() for name, (_, inputs) in self.sites.items()}
        jobs = [origins.get("jobs") for origins in each.values()]
        shared = {"jobs": jobs[0]} if jobs[0] and jobs.count(jobs[0]) == len(jobs) else {}
        return shared | {
            f"{name} {key}": origin for name in each for key, origin in each[name].items() if key not in shared
        }

    def with_inputs(self, change: Callable[[Inputs], Inputs]) -> "Scenario":
        """Return the scenario with a change made to every site's inputs."""
        return replace(self, sites={name: (site, change(inputs)) for name, (site, inputs) in self.sites.items()})

    def latency_ms(self, one: str, other: str) -> float:
        """Return the network latency between two sites."""
        return 0.0 if one == other else self.latencies_ms.get(frozenset((one, other)), self.links.latency_ms)

    def only(self) -> tuple[Site, Inputs]:
        """Return the site and inputs of a scenario that has just one."""
        if len(self.sites) > 1:
            raise ConfigError(
                f"This needs one site, but the scenario has {len(self.sites)}: {', '.join(self.sites)}. "
                "Choose with --site."
            )
        return next(iter(self.sites.values()))

    def choose(self, name: str | None) -> "Scenario":
        """Return the scenario cut down to one of its sites, or whole if no name is given."""
        if name is not None and name not in self.sites:
            raise ConfigError(f"The scenario has no site {name!r}. {suggest(name, self.sites)}")
        return self if name is None else replace(self, sites={name: self.sites[name]})


def _period(
    spec: ScenarioFile, jobs: Source, series: list[Source], default_start: Any, default_days: float
) -> tuple[pd.Timestamp, float]:
    """Return the start and days: as given, else within what the dated files share, else the job trace's."""
    spans = [span for source in series if (span := source.span)]
    replayed = bool(jobs.readings) and spec.jobs.load is None
    if spec.start is not None:
        start = utc(spec.start)
    elif spans:
        start = max(first for first, _ in spans).ceil("5min")
        if replayed and jobs.span and start <= jobs.span[0] < min(last for _, last in spans):
            start = max(start, jobs.span[0].floor("D"))
    else:
        start = jobs.span[0].floor("D") if replayed and jobs.span else utc(default_start)
    if spec.days is not None:
        return utc(start), spec.days
    days = default_days
    if replayed:
        placed = workload.shifted(jobs.frame, utc(start), 366 * DAY_S, jobs.readings[0].relative)[0]
        ends_s = workload.last_end_s(placed) if spec.jobs.as_recorded else placed["submit_s"] + placed["duration_s"]
        days = min(math.ceil(np.max(ends_s.to_numpy(), initial=1.0) / DAY_S + 1e-9), 366)
    covered = [(last - start).total_seconds() / DAY_S for _, last in spans if last > start]
    return utc(start), min([days, *covered])


def _faults(spec: ScenarioFile, name: str, start: pd.Timestamp) -> tuple[Fault, ...]:
    return tuple(
        Fault(fail, (utc(fault.at) - start).total_seconds(), fault.minutes or math.inf)
        for fault in spec.faults
        if fault.site in (None, name)
        for fail in fault.fail
    )


def _measured(files: Files, site: Site, spec: ScenarioFile, folder: Path) -> MeasuredPeriod | None:
    if not files.file:
        return None
    reading = read_measurements(files, folder, Map(read_map(files.map_from(folder))), spec.start, spec.days)
    if reading.relative:
        raise ConfigError(f"{reading.title}: its times count from an unknown start. Give that with --start.")
    return MeasuredPeriod.of(site, reading)


def _check_maps(
    spec: ScenarioFile, trace: Source, sources: list[dict[str, Source]], periods: list[MeasuredPeriod | None]
) -> None:
    """Refuse an entry of a map that had no effect on any of the files that share the map."""
    served: dict[str, list[Reading]] = defaultdict(list, {str(spec.jobs.map): [*trace.readings]})
    for entry, own, period in zip(spec.sites, sources, periods, strict=True):
        served[str(entry.telemetry.map)] += [period.reading] if period else []
        for kind in SERIES:
            served[str(getattr(entry, kind).map)] += own[kind].readings
    for readings in served.values():
        check_map(readings)


def load_scenario(
    source: str | Path | Site,
    *,
    jobs: Paths = None,
    load: float | None = None,
    weather: Paths = None,
    carbon: Paths = None,
    price: Paths = None,
    start: Any = None,
    days: float | None = None,
    telemetry: Paths = None,
    bucket: str | None = None,
    tz: str | None = None,
    map: Iterable[str] | Mapping[str, str] = (),
    it_load: float | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    part: Literal["all", "train", "test"] = "all",
    default_start: Any = DEFAULT_START,
    default_days: float = 7.0,
    default_it_load: float | None = None,
    default_longest_hours: float | None = None,
    as_recorded: bool = False,
    default_infer_workloads: bool = False,
) -> Scenario:
    """Load sites with their inputs. Arguments replace what a scenario file says, and what nobody gives is synthetic.

    Args:
        source: A preset, a site file, a scenario file or a `Site`.
        jobs: A job trace, or several to join. docs/inputs.md lists the formats.
        load: Loop and thin the jobs until they offer this share of the GPU-hours.
        weather: Files, or `synthetic:REGION`.
        carbon: The same, for the grid's carbon intensity.
        price: The same, for the price of energy.
        start: The run's first moment; without a zone, in UTC.
        days: Its length.
        telemetry: Files, or the address of InfluxDB or Prometheus. They give the period, the weather unless that is
            given, and the load unless jobs are.
        bucket: The bucket or database in InfluxDB.
        tz: The zone of times that state none, such as "Europe/Berlin".
        map: Names and units of unfamiliar columns, as for `read`.
        it_load: Hold every GPU at this share of the way from idle to TDP, and run no jobs.
        settings: Site keys to change, by dotted name.
        seed: Of the synthetic inputs.
        part: "train" or "test" loops only the earlier or the later half of the job trace.
        default_start: The start, where neither the caller, the scenario nor the files' dates settle it.
        default_days: The length, likewise.
        default_it_load: A fixed load to take the place of the synthetic jobs.
        default_longest_hours: The length to which jobs are cut, unless the scenario has its own.
        as_recorded: Start each job when it really started, for its recorded time.
        default_infer_workloads: Whether jobs without a workload get one, unless the scenario says.
    """
    files: dict[str, Any] = {"jobs": jobs, "weather": weather, "carbon": carbon, "price": price, "telemetry": telemetry}
    resolved = resolve_scenario(
        source,
        load=load,
        start=start,
        days=days,
        bucket=bucket,
        tz=tz,
        map=map,
        it_load=it_load,
        settings=settings,
        as_recorded=as_recorded,
        **files,
    )
    if resolved.spec.jobs.infer_workloads is None:
        own = resolved.spec.jobs.model_copy(update={"infer_workloads": default_infer_workloads})
        resolved = replace(resolved, spec=resolved.spec.model_copy(update={"jobs": own}))
    return read_inputs(resolved, seed, part, default_start, default_days, default_it_load, default_longest_hours)


def without_synthetic_jobs(resolved: ResolvedScenario) -> ResolvedScenario:
    """Return a scenario for which no jobs are made up or looped, where only its sites and weather are wanted."""
    spec = resolved.spec
    changes = {"jobs": spec.jobs.model_copy(update={"load": None})} if spec.jobs.file else {"it_load": 0.0}
    return replace(resolved, spec=spec.model_copy(update=changes))


def read_inputs(
    resolved: ResolvedScenario,
    seed: int = 0,
    part: str = "all",
    default_start: Any = DEFAULT_START,
    default_days: float = 7.0,
    default_it_load: float | None = None,
    default_longest_hours: float | None = None,
) -> Scenario:
    """Read a settled scenario's files, and make up the inputs that it has none for."""
    if seed < 0:
        raise ConfigError(f"A seed is a whole number from 0, not {seed}.")
    spec, sites, folder = resolved.spec, resolved.sites, resolved.folder
    longest = {"longest_hours": spec.jobs.longest_hours or default_longest_hours}
    spec = spec.model_copy(update={"jobs": spec.jobs.model_copy(update=longest)})
    periods = [_measured(entry.telemetry, site, spec, folder) for entry, site in zip(spec.sites, sites, strict=True)]
    sites = [period.site if period else site for period, site in zip(periods, sites, strict=True)]
    if spans := [period.span for period in periods if period]:
        first, last = max(span[0] for span in spans), min(span[1] for span in spans)
        begun = utc(spec.start) if spec.start else first
        spec = spec.model_copy(
            update={"start": begun.isoformat(), "days": spec.days or (last - begun) / pd.Timedelta(days=1)}
        )
    no_work = not (spec.jobs.file or spec.jobs.load or spec.inference)
    own_work = any(site.workload.training_gpus or site.workload.it_load is not None for site in sites)
    if spec.it_load is None and no_work and not own_work:
        spec = spec.model_copy(update={"it_load": default_it_load})
    names = [
        entry.name or (site.name if len(sites) == 1 else entry.site)
        for entry, site in zip(spec.sites, sites, strict=True)
    ]
    sources = [{kind: Source.open(kind, getattr(entry, kind), folder) for kind in SERIES} for entry in spec.sites]
    layouts = [Layout(site) for site in sites]
    trace = (
        Source("jobs", [])
        if spec.it_load is not None
        else Source.open("jobs", spec.jobs, folder, cpu_jobs=any(layout.cores for layout in layouts))
    )
    _check_maps(spec, trace, sources, periods)
    begin, length = _period(
        spec, trace, [one for each in sources for one in each.values()], default_start, default_days
    )
    Inputs.cells(length, CELL_S)
    run_s = length * DAY_S
    works = share_out(spec, trace, names, layouts, begin, run_s, seed, part, [one.reading for one in periods if one])
    hourly = spec.inference.hourly if spec.inference else None
    shape = synthetic.inference_shape(begin - pd.Timedelta(days=365), begin + pd.Timedelta(seconds=run_s), seed, hourly)
    demand = on_grid(shape, "demand", begin, run_s, CELL_S, smooth=hourly is None, where="inference")[0]

    loaded = {}
    for entry, name, site, own, work, period in zip(spec.sites, names, sites, sources, works, periods, strict=True):
        series: dict[str, Any] = {}
        origins = {"jobs": work.origin}
        if work.inference_gpus:
            origins["inference"] = Origin(f"{work.inference_gpus:,.0f} GPUs on average", hourly is None)
        for kind in SERIES:
            columns, origins[kind] = own[kind].on_grid(begin, run_s, CELL_S, seed)
            series |= columns
        cells = Inputs.cells(length, CELL_S)
        held: Any = work.it_load
        if period and not entry.weather.file and (found := period.weather(begin, cells, CELL_S)):
            series, origins["weather"] = series | found[0], found[1]
        if period and no_work and spec.it_load is None:
            held, origins["jobs"] = period.load(begin, cells, CELL_S)
            work = Work(None, 0.0, origins["jobs"])
            origins.pop("inference", None)
        past = [own[kind].past(begin, seed) for kind in SERIES if own[kind].readings or origins[kind].synthetic]
        past.append(work.inference_gpus * hours_before(shape, begin).rename(columns={"demand": "inference_gpus"}))
        if archive := read_archive(entry.carbon_forecast, folder):
            origins["carbon forecast"] = Origin(", ".join(map(shown, entry.carbon_forecast.file)), False)
        inputs = Inputs.build(
            length,
            start=begin,
            cell_s=CELL_S,
            inference_gpus=demand * work.inference_gpus,
            it_load=held,
            telemetry=period and period.reading,
            jobs=work.jobs,
            as_recorded=spec.jobs.as_recorded,
            faults=_faults(spec, entry.name or entry.site, begin),
            currency=next((r.currency for r in own["price"].readings), synthetic.region(own["price"].region).currency),
            carbon_basis=next((r.carbon_basis for r in own["carbon"].readings), "life-cycle average"),
            origins=origins,
            forecasts={"carbon_g_per_kwh": archive} if archive else {},
            flexible_from_s=60.0 * spec.jobs.flexible_minutes,
            flexible_wait_s=3600.0 * spec.jobs.flexible_wait_hours,
            repeats_every_s=work.repeats_every_s,
            past=pd.concat([frame for frame in past if len(frame)], axis=1, sort=True),
            **series,
        )
        site, inputs = with_solar(site, with_tariff(inputs, entry), entry.solar, folder)
        limits = [limit for limit in spec.power_limits if limit.site in (None, entry.name or entry.site)]
        loaded[name] = (site, with_limits(site, inputs, limits, seed))
    latencies_ms = {
        frozenset((name, other)): ms
        for name, entry in zip(names, spec.sites, strict=True)
        for other, ms in entry.latency_ms.items()
    }
    return Scenario(loaded, spec.links, latencies_ms, 3600.0 * (spec.jobs.longest_hours or math.inf))
