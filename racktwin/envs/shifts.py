"""Conditions that no controller was tuned for. Each is made from the test period, and so is partly synthetic."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from racktwin.envs.episodes import TaskInputs, changed, site_inputs
from racktwin.errors import ConfigError, suggest
from racktwin.telemetry.forecasting.issued import IssuedForecasts
from racktwin.telemetry.forecasting.rolling import SERIES
from racktwin.telemetry.scenarios.sources import Source
from racktwin.twin import Fault, Inputs, Twin, meter
from racktwin.twin.codes import CHILLER
from racktwin.twin.physics.time_units import DAY_S
from racktwin.twin.site.sizing import Design

if TYPE_CHECKING:
    from racktwin.envs.task import Task

_DRY_K, _WET_K, _WETTEST_C = 8.0, 4.0, 30.0
_OTHER_REGION = "california"
_REQUEST_SHARE, _REQUEST_MINUTES = 0.75, 180.0


def _heat_wave(task: "Task", period: TaskInputs) -> TaskInputs:
    def hotter(inputs: Inputs) -> Inputs:
        outside = inputs.outside.copy()
        outside["dry_bulb_c"] += _DRY_K
        outside["wet_bulb_c"] = np.maximum(
            np.minimum(outside["wet_bulb_c"] + _WET_K, _WETTEST_C), outside["wet_bulb_c"]
        )
        return replace(inputs, outside=outside).with_jobs_of(inputs)

    return changed(period, hotter)


def _failed_chiller(task: "Task", period: TaskInputs) -> TaskInputs | None:
    if not all(any(bank.kind == CHILLER for bank in Design(site).banks) for site in task.sites.values()):
        return None
    if any(inputs.faults for inputs in site_inputs(period)):
        return None
    return changed(period, lambda inputs: inputs.with_faults(Fault("chiller", -DAY_S)))


def _worse_forecast(task: "Task", period: TaskInputs) -> TaskInputs:
    return changed(period, lambda inputs: replace(inputs, forecasts=dict.fromkeys(SERIES, "yesterday")))


def _other_grid(task: "Task", period: TaskInputs) -> TaskInputs:
    def moved(inputs: Inputs) -> Inputs:
        if inputs is not site_inputs(period)[0]:
            return inputs
        outside, past = inputs.outside.copy(), []
        for kind in ("carbon", "price"):
            source = Source(kind, [], _OTHER_REGION)
            for name, values in source.on_grid(inputs.start, inputs.duration_s, inputs.cell_s, 0)[0].items():
                outside[name] = values
            past.append(source.past(inputs.start, 0))
        grid = pd.concat(past, axis=1)
        # A provider's forecasts are of the grid that was there.
        forecasts = {name: own for name, own in inputs.forecasts.items() if not isinstance(own, IssuedForecasts)}
        grid = grid if inputs.past is None else grid.combine_first(inputs.past)
        return replace(inputs, outside=outside, past=grid, forecasts=forecasts)

    return changed(period, moved)


def _grid_request(task: "Task", period: TaskInputs) -> TaskInputs:
    assert isinstance(period, Inputs)
    twin = Twin(next(iter(task.sites.values())), period, 24)
    twin.reset(start_s=np.linspace(0.0, period.duration_s, 24, endpoint=False))
    usual_kw = float(meter.figure(twin.step(3600.0), "facility_kwh").mean())
    return period.with_power_limit(
        _REQUEST_SHARE * usual_kw, min(0.5 * DAY_S, period.duration_s / 30), _REQUEST_MINUTES, DAY_S
    )


class Shift(NamedTuple):
    """`make` returns a task's inputs under this condition, or None where it does not apply."""

    name: str
    meaning: str
    make: Callable[["Task", TaskInputs], TaskInputs | None]


HEAT_WAVE = Shift("heat wave", "8 K warmer, and the wet bulb 4 K, up to 30 °C", _heat_wave)
FAILED_CHILLER = Shift("failed chiller", "one chiller of each site is out throughout", _failed_chiller)
WORSE_FORECAST = Shift("worse forecast", "every forecast repeats yesterday", _worse_forecast)
OTHER_GRID = Shift("other grid", "the first site has a synthetic Californian grid", _other_grid)
GRID_REQUEST = Shift("grid request", "each day, three hours at 25% below the default's mean power", _grid_request)


def shifted(task: "Task", period: TaskInputs, name: str) -> TaskInputs:
    """Return a period under the task's shift of this name."""
    shifts = {shift.name: shift for shift in task.shifts}
    if not isinstance(name, str) or name not in shifts:
        raise ConfigError(f"{name!r} is not a shift of the {task.name} task. {suggest(str(name), shifts)}")
    if (made := shifts[name].make(task, period)) is None:
        raise ConfigError(
            f"The shift {name!r} ({shifts[name].meaning}) does not apply to {task.title} with these inputs: "
            "a site lacks that plant, or has scheduled faults of its own."
        )
    return made
