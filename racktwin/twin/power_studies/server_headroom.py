"""How many servers a power limit and the plant that stands can carry, with caps that follow the load."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from racktwin.config import validated
from racktwin.errors import ConfigError
from racktwin.progress import Progress
from racktwin.twin import codes, meter
from racktwin.twin.checks import hottest_cells
from racktwin.twin.full_load import FullLoad
from racktwin.twin.inputs import Inputs
from racktwin.twin.physics.electrical import CONTINUOUS_SHARE
from racktwin.twin.planning.existing_plant import as_built
from racktwin.twin.site.layout import Layout
from racktwin.twin.site.schema import Site
from racktwin.twin.site.sizing import Design
from racktwin.twin.site.topology import resizable_network
from racktwin.twin.site.variants import on_grid_alone
from racktwin.twin.twin import Twin

_MOST_SIZE, _MOST_GROWTH = 4, 3.0
"""The search goes up to so many times the site's servers at TDP, and so many times those with caps."""
_BETWEEN, _CAP_DELAY_S = 4, 10.0
_STEP_S, _WARM_UP_STEPS, _QUARTER = 300.0, 12, 3
_SLACK = 1.001
"""A quarter-hour's mean may pass a rating by this."""
_MOST_OVERSHOOT = 1.02
"""Caps that let the feed pass its limit by less than this are tried again with a lower aim."""
_QUEUED_WORK, _MOST_JOBS = 3.0, 3_000_000
_PARTS = {"feed": "the feed", "ups": "the UPS", "pdu": "a PDU", "rack": "a rack's breaker", "cooling": "cooling"}


@dataclass(frozen=True, eq=False)
class Headroom:
    """The most servers that fit.

    Attributes:
        summary: What `racktwin headroom --json` prints.
        series: The site with that many, by step.
    """

    summary: dict[str, Any]
    series: pd.DataFrame


def _most(passes: Callable[[int], bool], least: int, most: int) -> int:
    """Return the largest count that passes, or `least`, by bisection."""
    while least < most:
        tried = (least + most + 1) // 2
        least, most = (tried, most) if passes(tried) else (least, tried - 1)
    return least


class _Plant:
    """A site whose plant stays as it is built, whatever its number of GPU servers."""

    def __init__(self, site: Site, inputs: Inputs, limit_kw: float, same_racks: bool) -> None:
        self.site, self.same_racks, self.limit_kw = as_built(site), same_racks, limit_kw
        self.servers, design = Layout(site).gpu_servers, Design(self.site)
        hottest = inputs.outside[list(hottest_cells(inputs))]
        self.weathers = list(dict.fromkeys(zip(hottest["dry_bulb_c"], hottest["wet_bulb_c"], strict=True)))
        rated_kw = {bank.kind: bank.needed * bank.rating_w / 1e3 for bank in design.banks if bank.kind < codes.STAGES}
        self.ups_kw, pdu_kw = rated_kw.pop(codes.UPS), rated_kw.pop(codes.PDU)
        self.pdu_kw, self.feed_kw = pdu_kw / site.power.units, min(limit_kw, *rated_kw.values())
        cooled = _most(lambda servers: self._cooled_kw(servers) > 0.0, 0, _MOST_SIZE * self.servers)
        if not cooled:
            raise ConfigError(f"The plant of {site.name} cannot cool even its own losses. See `racktwin check`.")
        self.cooling_kw = self._cooled_kw(cooled)

    def _cooled_kw(self, servers: int) -> float:
        """Return the IT power of so many servers at TDP, or 0 if the hottest hour would take the spare units."""
        design = Design(self.with_servers(servers))
        fulls = [
            FullLoad.of(design, weather, {bank: bank.needed for bank in design.banks}) for weather in self.weathers
        ]
        return (
            max(float(full.twin.state.power["it_w"][0]) for full in fulls)
            / 1000.0
            * all(one.is_cooled for one in fulls)
        )

    def with_servers(self, servers: int) -> Site:
        """Return the site with so many GPU servers, shared among its groups of racks as they are now."""
        table, done, given = self.site.model_dump(), 0, 0
        table["network"] = resizable_network(self.site)
        for racks in table["racks"]:
            if self.site.find("servers", racks["server"]).gpus:
                done, count = done + racks["servers"], math.ceil(racks["servers"] / racks["per_rack"])
                racks["servers"] = max(round(servers * done / self.servers) - given, 1)
                given += racks["servers"]
                racks["per_rack"] = math.ceil(racks["servers"] / count) if self.same_racks else racks["per_rack"]
        return validated(Site, table, self.site.name)

    def shares(self, twin: Twin, feed_kw: float, ups_kw: float, it_kw: float, feeds_w: np.ndarray) -> dict[str, float]:
        """Return each part's load over what it may carry for good. `feeds_w` are those of the racks and the PDUs."""
        racks = twin.design.layout.racks
        return {
            "feed": feed_kw / self.feed_kw,
            "ups": ups_kw / self.ups_kw,
            "pdu": float(feeds_w[racks:].max()) / 1000.0 / self.pdu_kw,
            "rack": float((feeds_w / twin.state.feed["rating_w"][0])[:racks].max()) / CONTINUOUS_SHARE,
            "cooling": it_kw / self.cooling_kw,
        }

    def at_tdp(self, servers: int) -> dict[str, float]:
        """Return those shares with every GPU at TDP, in the hottest hour."""
        design = Design(self.with_servers(servers))
        full = max((FullLoad.of(design, weather) for weather in self.weathers), key=lambda one: one.facility_kw)
        state, feeds = full.twin.state, full.twin.state.feed[0]
        sums_w = np.append(0.0, full.twin.server_w[0].cumsum())
        feeds_w = sums_w[feeds["end"]] - sums_w[feeds["first"]] + feeds["shared_w"]
        ups_kw, it_kw = state.side[0]["load_w"][:, codes.UPS].sum() / 1000.0, state.power["it_w"][0] / 1000.0
        return self.shares(full.twin, full.facility_kw, ups_kw, math.inf if full.overheats else it_kw, feeds_w)


def _with_busy_cpu_nodes(inputs: Inputs, layout: Layout) -> Inputs:
    """Return inputs with jobs that keep every core of the CPU nodes busy, as those are in the size at TDP."""
    pools = [pool for pool in layout.pools if not pool[0].server.gpus]
    if not pools:
        return inputs
    # The largest goes first, so that each fits only the pool that it is made for.
    cores = sorted((sum(one.spec.servers * (one.server.cores or 0) for one in pool) for pool in pools), reverse=True)
    busy = pd.DataFrame({"cpus": cores}).assign(submit_s=0.0, duration_s=2.0 * inputs.duration_s, gpus=0.0)
    jobs = pd.concat([replace(inputs, jobs=busy).jobs, inputs.jobs], ignore_index=True)
    return replace(inputs, jobs=jobs)


def _full_queue(inputs: Inputs, gpus: float, largest: int) -> Inputs:
    """Return inputs without power limits, whose jobs all wait from the start and are more than any size can do."""
    jobs = inputs.jobs[inputs.jobs["gpus"].between(1e-9, largest)]
    work_s = (jobs["gpus"] * jobs["duration_s"].clip(upper=inputs.duration_s)).to_numpy()
    if not work_s.sum() > 0.0:
        raise ConfigError(
            f"Headroom is measured with a full queue, so it needs jobs of at most {largest:,} GPUs, which is what fits "
            "at TDP. Give them with --jobs or --load, and no fixed IT load."
        )
    wanted_s = _QUEUED_WORK * gpus * inputs.duration_s
    if len(jobs) * wanted_s / work_s.sum() > _MOST_JOBS:
        raise ConfigError(f"A full queue would take over {_MOST_JOBS:,} of these jobs. Give fewer --days.")
    rows = np.tile(np.arange(len(jobs)), math.ceil(wanted_s / work_s.sum()))
    rows = rows[: np.searchsorted(work_s[rows].cumsum(), wanted_s) + 1]
    queue = jobs.iloc[rows].drop(columns=["slack_s", "start_s"], errors="ignore").assign(submit_s=1.0)
    outside = inputs.outside.copy()
    outside["limit_kw"] = math.inf
    return replace(inputs, outside=outside, jobs=queue.reset_index(drop=True), as_recorded=False)


def _trial(plant: _Plant, inputs: Inputs, servers: int, controlled: bool, seed: int) -> tuple[dict[str, Any], Any]:
    """Run one size. Return its figures, and its readings after the first hour."""
    twin = Twin(plant.with_servers(servers), inputs, seed=seed)
    state, racks = twin.state, twin.design.layout.racks
    blocks_w = np.bincount(twin.design.layout.block_of, twin.design.layout.nameplate_w_of)
    pdus_kw = np.minimum(
        min(0.97 * plant.ups_kw, plant.cooling_kw) * blocks_w[blocks_w > 0] / blocks_w.sum(), plant.pdu_kw
    )
    racks_kw = CONTINUOUS_SHARE * state.feed["rating_w"][0, :racks] / 1000.0
    twin.set_budgets(*((racks_kw, pdus_kw) if controlled else ()))
    twin.set(hold_limit=float(controlled))
    steps = int(inputs.duration_s / _STEP_S)
    readings, ups_w, feeds_w = np.zeros(steps, meter.READING), np.zeros(steps), np.zeros((steps, state.feed.shape[1]))
    for at in range(steps):
        readings[at] = twin.step(_STEP_S)[0]
        ups_w[at], feeds_w[at] = state.side[0]["load_w"][:, codes.UPS].sum(), state.feed["wall_w"][0]

    trips = round(readings["breaker_trips"].sum())
    # All jobs start at once, which no real site meets.
    readings, ups_w, feeds_w = readings[_WARM_UP_STEPS:], ups_w[_WARM_UP_STEPS:], feeds_w[_WARM_UP_STEPS:]

    def highest(values: np.ndarray) -> np.ndarray:
        return np.lib.stride_tricks.sliding_window_view(values, _QUARTER, axis=0).mean(axis=-1).max(axis=0)

    facility_kw, it_kw = (float(highest(meter.per_hour(readings, name))) for name in ("facility_kwh", "it_kwh"))
    total = meter.totals(readings)
    too_high = readings["transient_kw"] > plant.site.power.breaker_hold * plant.feed_kw
    return {
        "servers": twin.design.layout.gpu_servers,
        "gpus": twin.design.layout.gpus,
        "work_gpu_hours": meter.useful_gpu_h(total),
        "speed": total["work_gpu_h"] / max(total["gpu_hours"] - total["served_gpu_h"], 1e-9),
        "busy_share": total["gpu_hours"] * 3600.0 / (total["seconds"] * twin.design.layout.gpus),
        "mean_kw": total["facility_kwh"] * 3600.0 / total["seconds"],
        "peak_kw": facility_kw,
        "transient_kw": total["transient_kw"],
        "breaker_trips": trips + int(too_high.sum()),
        "overheats": total["overheat_c_h"] > 0.0,
        "loads": plant.shares(twin, facility_kw, float(highest(ups_w)) / 1000.0, it_kw, highest(feeds_w)),
    }, readings


def _objection(trial: dict[str, Any], slowdown: float, trips: int) -> str | None:
    """Say why a size does not do, if it does not."""
    if trial["breaker_trips"] > trips:
        return f"it trips {trial['breaker_trips']:,} times" if trial["breaker_trips"] > 1 else "it trips once"
    if trial["overheats"]:
        return "it overheats"
    part = max(trial["loads"], key=trial["loads"].get)
    if trial["loads"][part] > _SLACK:
        return f"{_PARTS[part]} is at {trial['loads'][part]:.1%}"
    return f"jobs are {trial['slowdown_share']:.1%} slower" if trial["slowdown_share"] > slowdown else None


def headroom(
    site: Site,
    inputs: Inputs,
    limit_kw: float,
    *,
    slowdown: float = 0.1,
    trips: int = 0,
    same_racks: bool = False,
    seed: int = 0,
    progress: Progress | None = None,
) -> Headroom:
    """Find the number of servers that does the most work under a power limit, with a queue that is always full.

    The power chain and the cooling plant stay as they are. The gain is over the most servers that fit with every GPU
    at TDP in the period's hottest hour, on the same jobs.

    Args:
        site: The data center. Unless it gives `power.cap_delay_s`, a cap takes 10 s to act.
        inputs: Its weather, and the jobs that fill the queue.
        limit_kw: The most that the facility may draw.
        slowdown: How much longer jobs may run on average, as a share.
        trips: How many trips the period may have.
        same_racks: Whether further servers go into the racks that are there, and not into new ones.
        seed: Of the random failures.
        progress: Called now and then with the share of the work that is done, from 0 to 1.
    """
    if not (0.0 < limit_kw < math.inf and 0.0 <= slowdown <= 1.0 and trips >= 0):
        raise ConfigError("Headroom needs a limit above 0 kW, a slowdown from 0 to 1, such as 0.1, and trips from 0.")
    if inputs.duration_s < 2 * _WARM_UP_STEPS * _STEP_S:
        raise ConfigError("Headroom needs a period of at least two hours. A week is usual.")
    power = site.power.model_copy(update={"cap_delay_s": site.power.cap_delay_s or _CAP_DELAY_S})
    bare = on_grid_alone(site).model_copy(update={"power": power})
    plant = _Plant(bare, inputs, limit_kw, same_racks)
    fewest = len(Layout(site).gpu_groups)
    at_tdp = _most(lambda servers: max(plant.at_tdp(servers).values()) <= 1.0, fewest - 1, _MOST_SIZE * plant.servers)
    if at_tdp < fewest:
        raise ConfigError(f"The site draws more than {limit_kw:,.0f} kW with a single server. The limit is in kW.")
    smallest, most = Layout(plant.with_servers(at_tdp)), math.ceil(_MOST_GROWTH * at_tdp)
    largest = max(sum(group.spec.servers * group.server.gpus for group in pool) for pool in smallest.pools)
    queue = _with_busy_cpu_nodes(_full_queue(inputs, smallest.capacity_gpus, largest), smallest)
    limited = queue.with_power_limit(plant.feed_kw)
    trials: dict[tuple[int, bool], tuple[dict[str, Any], Any]] = {}

    def passes(servers: int, controlled: bool) -> bool:
        trial, _ = trials[servers, controlled] = _trial(plant, limited, servers, controlled, seed)
        if controlled and _SLACK < (over := trial["loads"]["feed"]) < _MOST_OVERSHOOT:
            lower = queue.with_power_limit(plant.feed_kw / over**2)
            trial, _ = trials[servers, controlled] = _trial(plant, lower, servers, controlled, seed)
        base = trials[at_tdp, False][0]
        if not base["work_gpu_hours"] > 0.0:
            raise ConfigError(
                f"The {at_tdp:,} servers that fit at full power do no work, so there is no gain over them."
            )
        trial["controlled"], trial["slowdown_share"] = controlled, base["speed"] / max(trial["speed"], 1e-9) - 1.0
        trial["work_gain_share"] = trial["work_gpu_hours"] / base["work_gpu_hours"] - 1.0
        trial["objection"] = _objection(trial, slowdown, trips)
        if progress:
            progress(min(len(trials) / (2.0 * math.log2(most - at_tdp + 1) + 2.0 + _BETWEEN), 1.0))
        return trial["objection"] is None

    passes(at_tdp, False)
    uncapped = _most(lambda servers: passes(servers, False), at_tdp, most)
    capped = _most(lambda servers: passes(servers, True), uncapped, most)
    # Beyond some size, further servers take more power from the jobs than they are worth.
    for servers in np.unique(np.linspace(uncapped, capped, _BETWEEN + 2).round().astype(int))[1:-1].tolist():
        passes(servers, True)
    good = [key for key, (trial, _) in trials.items() if not trial["objection"] or key == (at_tdp, False)]
    plain, best = (
        max(keys, key=lambda key: trials[key][0]["work_gpu_hours"]) for keys in ([k for k in good if not k[1]], good)
    )
    found, readings = trials[best]
    summary = {
        "site": site.name,
        "figures": "simulated",
        "start": inputs.start.isoformat(),
        "end": inputs.end.isoformat(),
        "limit_kw": limit_kw,
        "allowed_slowdown_share": slowdown,
        "allowed_trips": trips,
        "same_racks": same_racks,
        "cap_delay_s": power.cap_delay_s,
        "servers_now": plant.servers,
        **{key: value for key, value in found.items() if key not in ("objection", "overheats")},
        "binds": max(found["loads"], key=found["loads"].get),
        "ratings_kw": {"feed": plant.feed_kw, "ups": plant.ups_kw, "pdu": plant.pdu_kw, "cooling": plant.cooling_kw},
        "at_tdp": trials[at_tdp, False][0],
        "without_control": trials[plain][0],
        "trials": [trials[key][0] for key in sorted(trials)],
        "inputs": inputs.described(),
        "warnings": ["The queue ran dry, so the gain is too low. Give longer jobs."] * (found["busy_share"] < 0.8),
    }
    series = meter.series(readings, inputs.start + pd.Timedelta(seconds=_WARM_UP_STEPS * _STEP_S), found["gpus"])
    series = series.assign(max_transient_kw=readings["transient_kw"], limit_kw=plant.feed_kw)
    return Headroom(summary, series[["time", "facility_kw", "max_transient_kw", "limit_kw", "it_kw", "gpus_busy"]])
