"""Plans for training and for inference: size a site, check it, and run it on the twin."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from racktwin.config import Strict, validated
from racktwin.errors import ConfigError
from racktwin.progress import Progress
from racktwin.storage import write_new
from racktwin.telemetry import load_scenario
from racktwin.telemetry.readers.llm_requests import read_requests
from racktwin.twin import Inputs, Run, Site, check, load_site, simulate
from racktwin.twin.physics.time_units import DAY_S
from racktwin.twin.planning.building import Building
from racktwin.twin.planning.inference import size_serving
from racktwin.twin.planning.limits import enforce
from racktwin.twin.planning.ownership import electricity_cost, flat_price_warning, has_flat_price
from racktwin.twin.planning.prices import Prices, Quotes, load_prices
from racktwin.twin.planning.serving import Serving
from racktwin.twin.planning.training import Sized, Sizer, Training
from racktwin.twin.site.files import load_catalogue, site_text

_SURROUNDINGS = ("weather", "carbon", "price", "start", "tz", "map", "seed")
_STEP_S, _YEAR_DAYS = 900.0, 365.0


@dataclass(frozen=True)
class Plan:
    """A planned site.

    Attributes:
        site: The site, which every other function takes.
        summary: Its size, time, energy and limits, as `racktwin plan --json` prints them.
    """

    site: Site
    summary: dict[str, Any]

    def save(self, path: str | Path) -> None:
        """Write the site file. One that exists is never replaced."""
        write_new(
            Path(path), site_text(self.site, "A Racktwin site, from `racktwin plan`. docs/site-file.md lists its keys.")
        )


def _sorted(work: type[Strict], given: dict[str, Any]) -> tuple[Any, Building, dict[str, Any]]:
    """Share keyword arguments out to the work, the building and the surroundings."""
    given = {key: value for key, value in given.items() if value is not None}
    around = {key: given.pop(key) for key in _SURROUNDINGS if key in given}
    built = {key: given.pop(key) for key in Building.model_fields if key in given}
    if "catalogue" in built:
        built["catalogue"] = load_catalogue(Path(built["catalogue"]))
    return validated(work, given, "plan"), validated(Building, built, "plan"), around


def _inputs(site: Site, days: float, around: Mapping[str, Any]) -> Inputs:
    """Return the inputs of so many days, or of as many as the files cover, up to a year."""
    return load_scenario(site, default_days=min(max(days, 1 / 24), _YEAR_DAYS), **around).only()[1]


def _electricity(run: Run, prices: Prices | None) -> tuple[float, str, list[str]]:
    """Return what a run's electricity costs as `plan cost` counts it, with its currency and any warning."""
    flat = has_flat_price(run)
    if prices is None and not flat:
        return run.summary["bill"], run.summary["currency"], []
    quote = Quotes(load_prices(prices))
    cost = electricity_cost(run, quote)
    quote.check_currency()
    return cost, quote.prices.currency, [flat_price_warning(quote)] * flat


def _on_twin(
    sized: Sized,
    building: Building,
    days: float,
    around: Mapping[str, Any],
    prices: Prices | None,
    tell: Progress | None,
) -> Plan:
    site, limits = sized.site, [*sized.limits, *building.rack_limits(sized.site)]
    enforce(limits)
    inputs = _inputs(site, days, around)
    checks = [check(site), *([check(site, inputs)] if around.get("weather") else [])]
    for fault in (finding for checked in checks for finding in checked["findings"] if finding["level"] == "fault"):
        kind = "power" if "power." in fault["text"] or "breaker" in fault["text"] else "cooling"
        raise ConfigError(f"This cannot be built. The {kind} limit stops it: {fault['text']}")
    made = building.bill_of_materials(site, max(checks, key=lambda checked: checked["full_load_facility_kw"]))
    limits += building.site_limits(made)
    enforce(limits)

    run = simulate(site, inputs, step_s=_STEP_S, seed=around.get("seed", 0), progress=tell)
    ran, (cost, currency, of_price) = run.summary, _electricity(run, prices)
    simulated_days = inputs.duration_s / DAY_S
    scale = days / simulated_days
    findings = [finding["text"] for checked in checks for finding in checked["findings"]]
    warnings = list(dict.fromkeys([*sized.warnings, *findings, *ran["warnings"], *of_price]))
    if of_price:
        source = {"source": "one flat price", "notes": []}
        ran["inputs"]["price"] = ran["inputs"]["price"] | source
    if simulated_days < 0.99 * min(days, _YEAR_DAYS):
        warnings.append(f"The files cover {simulated_days:,.1f} days, which are scaled up to {days:,.1f}.")
    limits.sort(key=lambda limit: -limit.share)
    used = {
        "mean_mw": ran["facility_kwh"] / 24e3 / simulated_days,
        "facility_mwh": scale * ran["facility_kwh"] / 1e3,
        "it_mwh": scale * ran["it_kwh"] / 1e3,
        "gpu_mwh": scale * ran["gpu_kwh"] / 1e3,
        "water_m3": scale * ran["water_l"] / 1e3,
        "co2e_t": scale * ran["co2e_kg"] / 1e3,
        "cost": scale * cost,
        "currency": currency,
        "electricity_per_mwh": 1e3 * cost / ran["facility_kwh"],
        **{key: ran[key] for key in ("pue", "carbon_basis", "start", "inputs")},
        "binding_limit": limits[0].kind,
        "limits": [limit.described() for limit in limits],
        "warnings": warnings,
    }
    return Plan(site, {"site": site.name, "figures": "simulated", "days": days, **sized.figures, **made, **used})


def plan_training(*, prices: str | Path | Prices | None = None, progress: Progress | None = None, **given: Any) -> Plan:
    """Size a site for a pre-training run, check it, and run it on the twin.

    Args:
        prices: A TOML file of your own prices, as for `cost_of_ownership`. Those of electricity are used.
        progress: Called now and then with the share of the work that is done, from 0 to 1.
        **given: The flags of `racktwin plan training`, with underscores: `params` and `tokens` (counts, or text such as
            "70B"), `gpus` or `deadline_days`, and optionally `gpu`, `mfu` (a share, or "auto"), `cooling` and others.
    """
    run, building, around = _sorted(Training, given)
    own_prices = None if prices is None else load_prices(prices)
    # A server's worth of the job shows how fast and how hot its GPUs run, and so how often they will fail.
    trial = load_site(building.site(1, {"workload.training_gpus": building.server.gpus}), {"faults.servers": False})
    ran = simulate(trial, load_scenario(trial, days=1).only()[1], step_s=_STEP_S)
    speed = round(ran.summary["useful_gpu_hours"] / max(ran.summary["gpu_hours"], 1e-9), 4)
    if speed <= 0:
        raise ConfigError(
            "This cannot be built. The cooling limit stops it: one server cannot run with these settings."
        )
    sized = Sizer(run, building, float(ran.racks["gpu_c"].mean()), speed).best()
    return _on_twin(sized, building, sized.figures["days"], around, own_prices, progress)


def plan_inference(
    *,
    trace: str | Path | None = None,
    prices: str | Path | Prices | None = None,
    progress: Progress | None = None,
    **given: Any,
) -> Plan:
    """Size a site that serves a language model, and run it on the twin for a year.

    Args:
        trace: A table of requests, which gives the rates and token counts. A `rate` beside it scales it.
        prices: A TOML file of your own prices, as for `cost_of_ownership`. Those of electricity are used.
        progress: Called now and then with the share of the work that is done, from 0 to 1.
        **given: The flags of `racktwin plan inference`, with underscores: `model`, `rate` (requests a second),
            `prompt_tokens`, `output_tokens`, `token_ms` and others. `gpus_per_replica` and `batch` fix a replica;
            without a rate, the plan is for one that is saturated.
    """
    given, account = {key: value for key, value in given.items() if value is not None}, None
    if trace is not None:
        traced, account = read_requests(Path(trace), given.get("map", ()))
        if isinstance(rate := given.get("rate"), int | float) and math.isfinite(rate):
            traced["peak_rate"] = max(traced["peak_rate"] * rate / traced["rate"], rate)
        if {"prompt_tokens", "output_tokens"} & given.keys():
            del traced["context_tokens"]
        given = traced | given
    elif not {"rate", "gpus_per_replica", "batch"} & given.keys():
        raise ConfigError(
            "Give the requests a second with --rate, or a --trace of requests, or --gpus-per-replica for one replica."
        )
    work, building, around = _sorted(Serving, given)
    own_prices = None if prices is None else load_prices(prices)
    plan = _on_twin(size_serving(work, building), building, _YEAR_DAYS, around, own_prices, progress)
    summary, joules = plan.summary, 3.6e9 / (_YEAR_DAYS * DAY_S * plan.summary["output_tokens_per_s"])
    energies = {f"{part}_j_per_output_token": joules * summary[f"{part}_mwh"] for part in ("facility", "it", "gpu")}
    energies["facility_wh_per_request"] = energies["facility_j_per_output_token"] * work.output_tokens / 3600.0
    if trace is not None:
        summary["inputs"]["requests"] = {"source": Path(trace).name, "synthetic": False, "notes": account}
    return replace(plan, summary=summary | energies)
