"""Availability by Monte Carlo, with an interval that stays honest when outages are few or none."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from racktwin.errors import ConfigError
from racktwin.progress import Progress
from racktwin.runner import SERIAL, Runner
from racktwin.twin import codes, meter
from racktwin.twin.engine.initial_state import array_sizes, initial_world
from racktwin.twin.engine.queue_setup import set_up_queues
from racktwin.twin.engine.reliability import monte_carlo
from racktwin.twin.faults import Fault, plan
from racktwin.twin.full_load import needed_units
from racktwin.twin.inputs import Inputs
from racktwin.twin.physics.time_units import YEAR_S
from racktwin.twin.site.files import load_site
from racktwin.twin.site.schema import Site
from racktwin.twin.site.sizing import LOOP_NAMES, Design
from racktwin.twin.site.variants import without_failures
from racktwin.twin.twin import Twin

MAX_YEARS = 10_000_000
COMPARED_IT_LOAD = 0.7
_UNRATED = dict.fromkeys(
    [
        *(f"power.{kind}_kw" for kind in ("ups", "pdu", "transformer", "generator", "utility")),
        "power.ups_modules",
        *(f"cooling.{loop}_loop.{part}_kw" for loop in LOOP_NAMES for part in ("capacity", "chiller", "tower")),
        *(f"cooling.{loop}_loop.{count}" for loop in LOOP_NAMES for count in ("chillers", "towers", "pumps")),
        *(f"halls.{key}" for key in ("crahs", "crah_kw", "crah_unit_m3_per_s", "crah_m3_per_s", "cdus", "cdu_kw")),
    ]
)
"""The designs that are compared are each sized afresh."""
_HOW = {
    monte_carlo.ALONE: "{} failure",
    monte_carlo.COMMON: "{} common cause",
    monte_carlo.MAINTENANCE: "{} maintenance",
    monte_carlo.FUEL: "{} out of fuel",
}


def downtime_interval(total_s: float, squares_s2: float, unseen_s: float) -> tuple[float, float]:
    """Return a 95% interval for a sum of outages that arrive at random (Fay and Feuer, Stat Med 1997).

    The upper end allows for one more outage of length `unseen_s`, so it is above zero even when
    none was seen.
    """
    low = scipy.stats.gamma.ppf(0.025, total_s**2 / squares_s2, scale=squares_s2 / total_s) if total_s > 0 else 0.0
    total_s, squares_s2 = total_s + unseen_s, squares_s2 + unseen_s**2
    high = scipy.stats.gamma.ppf(0.975, total_s**2 / squares_s2, scale=squares_s2 / total_s) if total_s > 0 else 0.0
    return float(low), float(high)


def _maintenance(design: Design) -> NDArray:
    """Take each unit out once a year, one after another, with the spare time shared evenly between them."""
    rates = design.site.faults.units
    work = [
        (name, 3600.0 * rates[codes.UNIT_KINDS[bank.kind]].maintenance_hours)
        for bank in design.banks
        for name in bank.unit_names
    ]
    work = [(name, length_s) for name, length_s in work if length_s > 0]
    pause_s = (YEAR_S - sum(length_s for _, length_s in work)) / (len(work) + 1)
    if pause_s <= 0:
        raise ConfigError("The units' maintenance_hours add up to more than a year. Lower them under [faults.units].")
    starts_s = np.cumsum([0.0, *(length_s + pause_s for _, length_s in work)]) + pause_s
    return plan(
        design, (Fault(name, at_s, length_s / 60.0) for (name, length_s), at_s in zip(work, starts_s, strict=False))
    )


def _needed(design: Design) -> list[int]:
    """Return, for each unit, how many its bank needs."""
    needed = needed_units(design)
    for bank, count in needed.items():
        if count > (bank.needed if bank.kind == codes.PDU else bank.installed):
            raise ConfigError(
                f"{design.site.name}: the nameplate load is {bank.duty:.0%} of the rating of {bank.needed} {bank.name} "
                "units, which even the spares cannot make good. Raise their rating, or leave it out to have them sized."
            )
    return [needed[bank] for bank in design.banks for _ in range(bank.installed)]


def availability(site: Site, years: int = 100_000, *, seed: int = 0) -> dict[str, Any]:
    """Estimate, by Monte Carlo, the share of time for which a site can power and cool its full load.

    Args:
        site: The data center, whose `[faults]` give the rates.
        years: How many to simulate. More narrow the interval.
        seed: Of the random failures.

    Returns:
        `availability` (0 to 1) with its 95% `interval`, `downtime_minutes_per_year`, and `downtime_by_cause`.
    """
    if not 1 <= years <= MAX_YEARS or seed < 0:
        raise ConfigError(f"Years must lie from 1 to {MAX_YEARS:,} and the seed be from 0, not {years} and {seed}.")
    design = Design(site)
    inputs = Inputs.build(1)
    queues = set_up_queues(design.layout, inputs)
    world: dict[str, Any] = initial_world(design, inputs, queues, array_sizes(design, inputs, queues, record=False))
    units = world["unit"]
    units["needed"] = _needed(design)
    world["faults"]["plant_faults"], world["faults"]["seed"] = 1, seed
    if years * YEAR_S * units["failures_per_s"].sum() > 1e9:
        raise ConfigError(f"At these failure rates {years:,} years hold over a billion events. Use fewer years.")
    dual = all(racks.dual_corded for racks in site.racks)
    stats = monte_carlo.AvailabilityStats.from_rows([{"fuel_s": 3600.0 * site.power.fuel_hours, "dual_corded": dual}])[
        0
    ]
    plant = monte_carlo.PlantOnly(**{name: world[name][()] for name in monte_carlo.PlantOnly._fields})
    monte_carlo.run_years(plant, stats, _maintenance(design), YEAR_S, years)

    span_s, by_way = years * YEAR_S, stats.downtime_s.reshape(-1, monte_carlo.WAYS)
    down_s, planned_s = stats.downtime_s.sum(), by_way[:, monte_carlo.MAINTENANCE].sum()
    unseen_s = max(stats.longest_s, units["repair_s"][units["failures_per_s"] > 0].max(initial=0.0))
    unplanned_s = np.delete(by_way, monte_carlo.MAINTENANCE, axis=1).sum()
    least_s, most_s = downtime_interval(unplanned_s, stats.squares_s2, unseen_s)
    causes = [
        {
            "cause": _HOW[cause % monte_carlo.WAYS].format(codes.UNIT_KINDS[cause // monte_carlo.WAYS]),
            "outages": int(stats.outages[cause]),
            "minutes_per_year": float(stats.downtime_s[cause] / 60.0 / years),
        }
        for cause in np.argsort(-stats.downtime_s, kind="stable")
        if stats.outages[cause]
    ]
    return {
        "site": site.name,
        "figures": "simulated",
        "power": site.power.redundancy,
        "cooling": site.cooling.redundancy,
        "years": years,
        "availability": float(1.0 - down_s / span_s),
        "interval": [float(max(1.0 - (planned_s + most_s) / span_s, 0.0)), float(1.0 - (planned_s + least_s) / span_s)],
        "downtime_minutes_per_year": float(down_s / 60.0 / years),
        "planned_minutes_per_year": float(planned_s / 60.0 / years),
        "outages": int(stats.outages.sum()),
        "downtime_by_cause": causes,
        "mains_losses": int(stats.calls),
        "mains_losses_carried": int(stats.calls - stats.calls_failed),
        "units": {
            kind: count for at, kind in enumerate(codes.UNIT_KINDS) if (count := int((units["kind"] == at).sum()))
        },
    }


def _with_losses(site: Site, years: int, seed: int) -> dict[str, Any]:
    hour = meter.totals(Twin(without_failures(site), Inputs.build(1, it_load=COMPARED_IT_LOAD)).step(3600.0))
    losses = {"power_loss_kw": hour["power_loss_kwh"], "pue": hour["facility_kwh"] / hour["it_kwh"]}
    return availability(site, years, seed=seed) | losses


def compare_redundancy(
    site: Site, years: int = 100_000, *, seed: int = 0, runner: Runner = SERIAL, progress: Progress | None = None
) -> dict[str, Any]:
    """Estimate a site's availability beside that of the same site built as N, N+1 and 2N.

    Args:
        site: The data center.
        years: How many to simulate for each design.
        seed: Of the random failures.
        runner: Where the four designs run.
        progress: Called now and then with the share of the work that is done, from 0 to 1.

    Returns:
        The result of `availability` with `power_loss_kw` and `pue`, and under `compared` the same for each design.
    """
    levels = ("N", "N+1", "2N")
    variants = [load_site(site, {"power.redundancy": n, "cooling.redundancy": n, **_UNRATED}) for n in levels]
    own, *others = runner.all(_with_losses, [(one, years, seed) for one in (site, *variants)], progress)
    return own | {"compared": [{"redundancy": n, **other} for n, other in zip(levels, others, strict=True)]}
