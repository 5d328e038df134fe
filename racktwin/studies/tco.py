"""The cost of owning a site, from a year of it on the twin."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from racktwin.errors import ConfigError
from racktwin.progress import Progress, part_of
from racktwin.studies.runs import in_place_of, run_scenario
from racktwin.telemetry import load_scenario
from racktwin.telemetry.scenarios.resolve import site_of
from racktwin.twin import Run, Site, availability, check, simulate
from racktwin.twin.inputs import Inputs
from racktwin.twin.meter import share
from racktwin.twin.physics.time_units import DAY_S
from racktwin.twin.planning.existing_plant import with_existing_plant
from racktwin.twin.planning.ownership import (
    OPTIONS,
    YEAR_H,
    Owner,
    Year,
    billed_hours,
    flat_price_warning,
    has_flat_price,
)
from racktwin.twin.planning.prices import Prices, Quotes, load_prices
from racktwin.twin.planning.retrofit import Stage, payback
from racktwin.twin.planning.specification import economiser_hours, specification
from racktwin.twin.site.files import site_text
from racktwin.twin.site.sizing import Design

UPTIME_YEARS = 20_000
_SAME_WORK, _THIN_SAVING = 0.02, 0.25


def check_years(years: float) -> None:
    if not 0.5 <= years <= 100:
        raise ConfigError(f"The period of ownership must lie from 0.5 to 100 years, not {years:g}.")


def _owner(run: Run, quote: Quotes, years: float) -> Owner:
    return Owner(Design(run.site), availability(run.site, UPTIME_YEARS), quote, years)


def on_premises(runs: Collection[Run], prices: Prices, years: float) -> dict[str, Any]:
    """Return the headline figures of owning the sites of these runs. Downtime is that of the worst.

    Where a price is missing or in another currency, costs are None and `uncosted` says why.
    """
    quote, capital, cost, uncosted = Quotes(prices), None, None, None
    owners = [_owner(run, quote, years) for run in runs]
    scale = YEAR_H * 3600.0 / next(iter(runs)).inputs.duration_s
    try:
        costs = [owner.yearly("on-premises", Year.of(run, quote)) for owner, run in zip(owners, runs, strict=True)]
        quote.check_currency()
        cost = sum(sum(parts.values()) for parts in costs)
        capital = sum(sum({**owner.building(), **owner.hardware()}.values()) for owner in owners)
    except ConfigError as error:
        uncosted = str(error)
    carbon_g = 1e3 * (scale * sum(run.summary["co2e_kg"] for run in runs) + sum(one.embodied_kg() for one in owners))
    hours = [scale * billed_hours(run)["useful_gpu_hours"] for run in runs]
    pflops_hours = sum(h * one.design.layout.groups[0].gpu.tflops / 1e3 for h, one in zip(hours, owners, strict=True))
    return {
        "capital": capital,
        "cost_per_year": cost,
        "cost_per_useful_gpu_hour": cost and share(cost, sum(hours)),
        "sci_g_per_gpu_hour": share(carbon_g, sum(hours)),
        "gpu_tflops": share(1e3 * pflops_hours, sum(hours)),
        "cost_per_pflops_hour": cost and share(cost, pflops_hours),
        "sci_g_per_pflops_hour": share(carbon_g, pflops_hours),
        "downtime_minutes_per_year": max(owner.uptime["downtime_minutes_per_year"] for owner in owners),
        "uncosted": uncosted,
    }


def _idle(run: Run) -> Run:
    """Run the same site in the same surroundings with nothing to do."""
    outside = run.inputs.outside.copy()
    outside["inference_gpus"], outside["it_load"] = 0.0, -1.0
    return simulate(run.site, replace(run.inputs, outside=outside, jobs=Inputs.build(1).jobs), step_s=3600.0)


def _years(run: Run, quote: Quotes, utilisation: float | None) -> tuple[Year, Year, Year]:
    """Return a year of the site when idle, when full, and at a utilisation or else as it was simulated."""
    idle, simulated = Year.of(_idle(run), quote), Year.of(run, quote)
    if simulated.useful_gpu_hours <= 0:
        raise ConfigError("The site does no work in this period, so a GPU-hour has no cost. Give it jobs or a --load.")
    full = idle.towards(simulated, YEAR_H * run.summary["gpus"] / simulated.gpu_hours)
    return idle, full, simulated if utilisation is None else idle.towards(full, utilisation)


def _checked(site: Site, inputs: Inputs) -> dict[str, Any]:
    return check(site, None if inputs.origins["weather"].synthetic else inputs)


def _retrofit(stages: list[Stage], costs: list[float], inputs: Inputs, seed: int) -> dict[str, Any]:
    """Return the whole retrofit's figures, and under `phases` each one's against the phase before it."""
    designs, last = [stage.owner.design for stage in stages], len(stages) - 1
    hours = {at: economiser_hours(designs[at], inputs, seed) for at in range(1, last + 1)}

    def between(first: int, end: int) -> dict[str, Any]:
        return payback(stages, first, end, sum(costs[first:end]) if costs else None) | {
            "specification": specification(designs[first], designs[end], inputs, hours[end]),
            "site_file": site_text(designs[end].site, "After the retrofit, with the plant that it keeps."),
        }

    whole = between(0, last)
    return whole | {"phases": [whole] if last == 1 else [between(at, at + 1) for at in range(last)]}


def _retrofit_warnings(change: dict[str, Any], before: Stage, priced: bool) -> list[str]:
    faults = [finding["text"] for finding in before.checked["findings"] if finding["level"] == "fault"]
    enlarged = [row["name"] for phase in change["phases"] for row in phase["plant"] if row["action"] == "enlarged"]
    doubts = [f"has no price for {', '.join(change['unpriced'])}"] if change["unpriced"] else []
    doubts += [f"buys only the kW that it adds to {', '.join(dict.fromkeys(enlarged))}"] if enlarged else []
    warnings = [f"Before the retrofit: {text}" for text in faults]
    if doubts and not priced:
        warnings.append(f"The retrofit's cost {' and '.join(doubts)}. Give a quote with --retrofit-cost.")
    if (change["payback_years"] or 0.0) > (life := before.owner.quote("building_years")):
        warnings.append(f"The retrofit takes longer to pay back than the {life:g} years that its plant lasts.")
    if 0 < change["saving_per_year"] < _THIN_SAVING * (gross := max(change["savings_per_year"].values())):
        warnings.append(
            f"Other running costs take all but {change['saving_per_year'] / gross:.0%} of what the retrofit saves, "
            "so a small change of any price moves its payback by many years."
        )
    if abs(change["useful_work_ratio"] - 1.0) > _SAME_WORK:
        warnings.append(
            f"After the retrofit the site does {change['useful_work_ratio']:.0%} of the work. The payback counts "
            "running costs alone, and puts no value on that."
        )
    return warnings


def cost_of_ownership(
    source: str | Path | Site,
    *,
    years: float = 5.0,
    prices: str | Path | Prices | None = None,
    utilisation: float | None = None,
    retrofit: str | Path | Site | Sequence[str | Path | Site] | None = None,
    retrofit_cost: float | Sequence[float] | None = None,
    site: str | None = None,
    seed: int = 0,
    progress: Progress | None = None,
    **inputs: Any,
) -> dict[str, Any]:
    """Simulate a site for a year, and cost its GPU-hours on premises, in colocation and in the cloud.

    Args:
        source: A preset, a site file, a scenario file or a `Site`.
        years: The period that is costed.
        prices: A TOML file of your own prices. The defaults are mostly assumptions.
        utilisation: The share of GPU-hours in use, if not the simulated one.
        retrofit: The site as it would be after a retrofit, whose payback is then added; or the site after each
            of its phases. Units that are there keep the counts and ratings that it does not state.
        retrofit_cost: What that costs, or each phase, in the prices' currency; by default the parts that it adds.
        site: Which of a scenario's sites.
        seed: Of the synthetic inputs and the failures.
        progress: Called now and then with the share of the work that is done, from 0 to 1.
        **inputs: Arguments of `load_scenario`.

    Returns:
        What `racktwin plan cost --json` prints: totals by option in the prices' currency, break-even points and carbon.
    """
    afters = [retrofit] if isinstance(retrofit, str | Path | Site) else list(retrofit or ())
    costs = (
        [] if retrofit_cost is None else list(retrofit_cost) if isinstance(retrofit_cost, Sequence) else [retrofit_cost]
    )
    if not 0 < (1 if utilisation is None else utilisation) <= 1 or not all(0 <= cost < 1e15 for cost in costs):
        raise ConfigError("A utilisation is a share above 0 and up to 1, and a retrofit's cost is a sum from 0.")
    if costs and not afters:
        raise ConfigError("--retrofit-cost needs --retrofit, the site as it would be afterwards.")
    if costs and len(costs) != len(afters):
        raise ConfigError(f"Give --retrofit-cost once for each --retrofit: there are {len(costs)} and {len(afters)}.")
    check_years(years)
    quote = Quotes(load_prices(prices))
    phases = [one if isinstance(one, Site) else site_of(one) for one in afters]
    scenario = load_scenario(source, seed=seed, default_days=365, **inputs).choose(site)
    before, given = scenario.only()
    for at, phase in enumerate(phases):
        phases[at] = before = in_place_of(phase, before, given, inputs.get("settings"))
    (run,) = run_scenario(scenario, seed=seed, progress=part_of(progress, 0.0, 0.6)).values()
    owner, (idle, full, year) = _owner(run, quote, years), _years(run, quote, utilisation)

    def costed(option: str) -> dict[str, Any]:
        parts = owner.yearly(option, year)
        return {
            "option": option,
            "total": years * sum(parts.values()),
            "parts": {part: years * cost for part, cost in parts.items()},
            "cost_per_useful_gpu_hour": sum(parts.values()) / year.useful_gpu_hours,
            "when_idle_and_full": [years * sum(owner.yearly(option, end).values()) for end in (idle, full)],
        }

    summary = {
        "site": run.summary["site"],
        "figures": "simulated",
        "years": years,
        "currency": quote.prices.currency,
        "gpus": owner.design.layout.gpus,
        "working_gpus": run.site.workload.training_gpus or run.site.workload.held_gpus,
        "utilisation": year.gpu_hours / full.gpu_hours,
        "useful_gpu_hours": years * year.useful_gpu_hours,
        "facility_mwh": years * year.facility_kwh / 1e3,
        "electricity_per_mwh": 1e3 * year.electricity / year.facility_kwh,
        "water_m3": years * year.water_l / 1e3,
        "availability": owner.uptime["availability"],
        "capital": {"hardware": owner.hardware(), "building": owner.building()},
        "options": [costed(option) for option in OPTIONS],
        "break_even": [
            owner.break_even(one, other, idle, full)
            for at, one in enumerate(OPTIONS[:2])
            for other in OPTIONS[at + 1 :]
        ],
        "carbon": {
            "basis": run.summary["carbon_basis"],
            "operational_t": years * year.co2e_kg / 1e3,
            "embodied_t": years * owner.embodied_kg() / 1e3,
            "sci_g_per_gpu_hour": 1e3 * (year.co2e_kg + owner.embodied_kg()) / year.useful_gpu_hours,
        },
        "inputs": {name: o for name, o in run.summary["inputs"].items() if name != "price" or not has_flat_price(run)},
        "warnings": list(run.summary["warnings"]),
    }
    if (days := given.duration_s / DAY_S) < 360:
        summary["warnings"].append(f"{days:,.1f} simulated days stand for the whole year, seasons and all.")
    if has_flat_price(run):
        summary["warnings"].append(flat_price_warning(quote))
    if phases:
        stages = [Stage(owner, year, _checked(run.site, given))]
        for at, phase in enumerate(phases):
            tell = part_of(progress, *(0.6 + 0.4 * end / len(phases) for end in (at, at + 1)))
            built = with_existing_plant(stages[-1].owner.design.site, phase)
            rerun, checked = simulate(built, given, seed=seed, progress=tell), _checked(built, given)
            stages.append(Stage(_owner(rerun, quote, years), _years(rerun, quote, utilisation)[2], checked))
            known = [*run.summary["warnings"], *(finding["text"] for finding in stages[0].checked["findings"])]
            found = dict.fromkeys([*rerun.summary["warnings"], *(finding["text"] for finding in checked["findings"])])
            when = "the retrofit" if len(phases) == 1 else f"phase {at + 1}"
            summary["warnings"] += [f"After {when}: {text}" for text in found if text not in known]
        summary["retrofit"] = _retrofit(stages, costs, given, seed)
        summary["warnings"] += _retrofit_warnings(summary["retrofit"], stages[0], bool(costs))
    quote.check_currency()
    return summary | {"prices": dict(sorted(quote.used.items()))}
