"""From a preset, a site file or a scenario file, and any inputs given beside it, to sites that are ready to run."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from racktwin.errors import ConfigError, InputError, suggest
from racktwin.storage import check_format
from racktwin.telemetry import synthetic, workload
from racktwin.telemetry.align import on_grid
from racktwin.telemetry.columns import read_map
from racktwin.telemetry.scenario_file import FORMAT, ScenarioFile
from racktwin.telemetry.sources import Source
from racktwin.twin.config import Table, read_toml, validated
from racktwin.twin.faults import Fault
from racktwin.twin.inputs import DAY_S, Inputs, Origin, utc
from racktwin.twin.layout import Layout
from racktwin.twin.site import Site
from racktwin.twin.site_file import load_site, locate

Paths = str | Path | Sequence[str | Path] | None
SERIES = ("weather", "carbon", "price")
CELL_S = 300.0
DEFAULT_START = "2023-06-05"


@dataclass(frozen=True)
class Scenario:
    """Sites by name, each with its inputs."""

    sites: dict[str, tuple[Site, Inputs]]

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
        return self if name is None else Scenario({name: self.sites[name]})


def _table(source: str | Path | Site) -> tuple[Table, Path]:
    if isinstance(source, Site):
        return {"sites": [{"site": source.name}]}, Path()
    path = locate(source)
    table = read_toml(path)
    if "racks" in table or not {"sites", "jobs", "start", "days"} & set(table):
        return {"sites": [{"site": str(source)}]}, Path()
    check_format(table.get("format", FORMAT), FORMAT, path)
    return validated(ScenarioFile, table, path).model_dump(), path.parent


def _with_files(entry: Table, paths: Paths, tz: str | None, mapping: list[str]) -> Table:
    """Let the caller's files replace an entry's; the caller's zone and map serve files that have none."""
    if paths:
        names = [str(paths)] if isinstance(paths, str | Path) else [str(path) for path in paths]
        files = [
            name
            if name.startswith("synthetic") and not Path(name).exists()
            else str(Path(name).expanduser().absolute())
            for name in names
        ]
        entry = {**entry, "file": files, "tz": None, "map": []}
    return {**entry, "tz": entry.get("tz") or tz, "map": entry.get("map") or mapping}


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
        frame = jobs.frame
        origin = pd.Timestamp(0, tz="UTC") if jobs.span is None else frame["submit"].iloc[0].floor("D")
        days = min(
            math.ceil(((frame["submit"] - origin).dt.total_seconds() + frame["duration_s"]).max() / DAY_S + 1e-9), 366
        )
    covered = [(last - start).total_seconds() / DAY_S for _, last in spans if last > start]
    return utc(start), min([days, *covered])


def _batch_jobs(
    spec: ScenarioFile, source: Source, layouts: list[Layout], start: pd.Timestamp, run_s: float, seed: int, part: str
) -> tuple[pd.DataFrame | None, float, Origin]:
    """Return all sites' jobs, their mean inference demand, and the jobs' origin."""
    capacity, usual = sum(layout.capacity_gpus for layout in layouts), layouts[0].site.workload
    largest = max(sum(g.spec.servers * g.server.gpus for g in pool) for layout in layouts for pool in layout.pools)
    inference = spec.inference.mean_gpus if spec.inference else 0.0
    if source.readings:
        trace, notes, load = source.frame, source.account, spec.jobs.load
    elif usual.training_gpus and spec.jobs.load is None:
        endless = {"submit_s": -1.0, "duration_s": 1e10, "gpus": usual.training_gpus, "gpu_util": 580 / 630}
        jobs = pd.DataFrame([{**endless, "kind": "pretrain", "id": "training", "team": "pre-training"}])
        return (jobs, inference, Origin("synthetic", True, (f"one pre-training job on {usual.training_gpus:,} GPUs",)))
    else:
        trace, notes, load = synthetic.jobs(seed, max(largest // 8, 1)), [], spec.jobs.load or usual.load
        inference = inference if spec.inference else usual.inference_share * min(load, 1.0) * capacity
    trace, filled = workload.with_defaults(trace, seed)
    if load is None:
        jobs, placed = workload.shifted(trace, start, run_s, source.readings[0].relative)
    elif load * capacity <= inference:
        return None, inference, Origin("none: inference is the whole load", True)
    else:
        trace, dropped = workload.without_lead_in(trace)
        trace, halved = workload.part_of(trace, part)
        jobs, placed = workload.looped(trace, start, run_s, load * capacity - inference, largest, seed)
        placed = [*dropped, *halved, *placed] if source.readings else [f"{load:.0%} of capacity is offered"]
    notes = [*notes, *(filled if source.readings else []), *placed]
    return (jobs, inference, Origin(source.name if source.readings else "synthetic", not source.readings, tuple(notes)))


def _homes(jobs: pd.DataFrame, names: list[str], shares: np.ndarray) -> np.ndarray:
    """Return each job's site: the one that it names, or else the next in turn, weighted by capacity."""
    turn = (np.argsort(np.argsort(jobs["submit_s"].to_numpy(), kind="stable")) * (math.sqrt(5) - 1) / 2) % 1.0
    homes = np.minimum(np.searchsorted(np.cumsum(shares), turn, side="right"), len(names) - 1)
    if "site" in jobs and len(names) > 1:
        asked = jobs["site"].fillna("")
        for name in set(asked.unique()) - {"", *names}:
            raise InputError(f"A job asks for the site {name!r}, which the scenario lacks. {suggest(name, names)}")
        homes = np.where(asked == "", homes, pd.Index(names).get_indexer(asked))
    return homes


def _faults(spec: ScenarioFile, name: str, start: pd.Timestamp) -> tuple[Fault, ...]:
    return tuple(
        Fault(fail, (utc(fault.at) - start).total_seconds(), fault.minutes or math.inf)
        for fault in spec.faults
        if fault.site in (None, name)
        for fail in fault.fail
    )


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
    tz: str | None = None,
    map: Iterable[str] | Mapping[str, str] = (),
    it_load: float | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    part: Literal["all", "train", "test"] = "all",
    default_start: Any = DEFAULT_START,
    default_days: float = 7.0,
    default_it_load: float | None = None,
) -> Scenario:
    """Load a preset, site file, scenario file or `Site`. Arguments replace what a scenario file says.

    Inputs that nobody gives are synthetic, from `seed`. `settings` changes site keys by dotted name.
    `part` loops only the earlier or the later half of the job trace. The defaults for start and days
    hold where neither the caller, the scenario nor the files' own dates settle them; a
    `default_it_load` takes the place of the synthetic mix of jobs.
    """
    if seed < 0:
        raise ConfigError(f"A seed is a whole number from 0, not {seed}.")
    table, folder = _table(source)
    mapping = [f"{name}={column}" for name, column in read_map(map)]
    given = {"start": None if start is None else utc(start).isoformat(), "days": days, "it_load": it_load}
    table |= {key: value for key, value in given.items() if value is not None}
    table["jobs"] = _with_files(table.get("jobs", {}), jobs, tz, mapping) | ({} if load is None else {"load": load})
    for entry in table["sites"]:
        for kind, paths in zip(SERIES, (weather, carbon, price), strict=True):
            entry[kind] = _with_files(entry.get(kind, {}), paths, tz, mapping)
    spec = validated(ScenarioFile, table, "options")
    if spec.it_load is not None and (jobs or load is not None):
        raise ConfigError("--it-load takes every GPU, so it cannot be combined with --jobs or --load.")

    sites = [
        load_site(source if isinstance(source, Site) else locate(entry.site, folder), {**entry.set, **(settings or {})})
        for entry in spec.sites
    ]
    no_work = not (spec.jobs.file or spec.jobs.load or spec.inference or sites[0].workload.training_gpus)
    if spec.it_load is None and no_work:
        spec = spec.model_copy(update={"it_load": default_it_load})
    names = [
        entry.name or (site.name if len(sites) == 1 else entry.site)
        for entry, site in zip(spec.sites, sites, strict=True)
    ]
    sources = [{kind: Source.open(kind, getattr(entry, kind), folder) for kind in SERIES} for entry in spec.sites]
    trace = Source("jobs", []) if spec.it_load is not None else Source.open("jobs", spec.jobs, folder)
    begin, length = _period(
        spec, trace, [one for each in sources for one in each.values()], default_start, default_days
    )
    Inputs.cells(length, CELL_S)
    run_s, layouts = length * DAY_S, [Layout(site) for site in sites]
    shares = np.array([layout.capacity_gpus for layout in layouts]) / sum(layout.capacity_gpus for layout in layouts)

    all_jobs, inference, origin = (None, 0.0, Origin(f"every GPU held at {spec.it_load or 0:.0%} of its range", True))
    if spec.it_load is None:
        all_jobs, inference, origin = _batch_jobs(spec, trace, layouts, begin, run_s, seed, part)
    homes = None if all_jobs is None else _homes(all_jobs, names, shares)
    hourly = spec.inference.hourly if spec.inference else None
    shape = synthetic.inference_shape(begin, begin + pd.Timedelta(seconds=run_s), seed, hourly)
    demand = inference * on_grid(shape, "demand", begin, run_s, CELL_S, smooth=hourly is None, where="inference")[0]

    loaded = {}
    for at, (name, site, own) in enumerate(zip(names, sites, sources, strict=True)):
        series: dict[str, Any] = {}
        origins = {"jobs": origin}
        if inference:
            origins["inference"] = Origin(f"{inference * shares[at]:,.0f} GPUs on average", hourly is None)
        for kind in SERIES:
            columns, origins[kind] = own[kind].on_grid(begin, run_s, CELL_S, seed)
            series |= columns
        inputs = Inputs.build(
            length,
            start=begin,
            cell_s=CELL_S,
            inference_gpus=demand * shares[at],
            it_load=spec.it_load,
            jobs=None if all_jobs is None else all_jobs[homes == at],
            faults=_faults(spec, spec.sites[at].name or spec.sites[at].site, begin),
            currency=next((r.currency for r in own["price"].readings), synthetic.region(own["price"].region).currency),
            carbon_basis=next((r.carbon_basis for r in own["carbon"].readings), "life-cycle average"),
            origins=origins,
            **series,
        )
        loaded[name] = (site, inputs)
    return Scenario(loaded)
