"""The `[faults]` table of a site file: how often things fail, and what jobs do about it."""

from itertools import pairwise
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from racktwin.config import Strict
from racktwin.errors import suggest
from racktwin.twin.codes import MAX_CAUSES, REPAIR_POINTS
from racktwin.twin.site.catalogue import NonNegative, Positive, Share


class Cause(Strict):
    """One way in which a server fails."""

    weight: NonNegative
    """Its part of all failures, relative to the other causes."""
    heat: bool = False
    """A hot GPU makes it more likely."""
    repair: bool = True
    """The server is out until repaired; otherwise only its jobs restart."""


class UnitRates(Strict):
    """Reliability of one kind of plant unit."""

    per_year: Annotated[float, Field(ge=0, le=10_000)]
    """Failures of one unit."""
    repair_hours: Positive
    """Mean time to repair."""
    fixed_repair: bool = False
    """Every repair takes just that long; otherwise times are exponential."""
    maintenance_hours: Annotated[float, Field(ge=0, le=720)] = 0
    """Planned time out each year, one unit at a time; used by `availability`."""


# The 419 unplanned stops of Llama 3 405B pre-training (arXiv 2407.21783).
LLAMA3_CAUSES: dict[str, dict[str, Any]] = {
    "gpu": {"weight": 148, "heat": True},
    "hbm": {"weight": 72, "heat": True},
    "software": {"weight": 54, "repair": False},
    "network": {"weight": 35},
    "host-maintenance": {"weight": 32},
    "sram": {"weight": 19, "heat": True},
    "gpu-system-processor": {"weight": 17, "heat": True},
    "nic": {"weight": 7},
    "nccl-timeout": {"weight": 7, "repair": False},
    "silent-corruption": {"weight": 6, "heat": True},
    "thermal-interface": {"weight": 6, "heat": True},
    "other": {"weight": 16},
}

# Switch, generator, UPS, chiller, air handler and pump: US Army TM 5-698-5, as quoted by others.
# The other kinds, and all maintenance hours, are typical values.
UNIT_RATES: dict[str, dict[str, Any]] = {
    "utility": {"per_year": 1.96, "repair_hours": 1.3},
    "transformer": {"per_year": 0.006, "repair_hours": 300, "maintenance_hours": 4},
    "switch": {"per_year": 0.051, "repair_hours": 4.1, "maintenance_hours": 2},
    "generator": {"per_year": 0.1235, "repair_hours": 18.3, "maintenance_hours": 16},
    "ups": {"per_year": 0.0094, "repair_hours": 2.0, "maintenance_hours": 4},
    "pdu": {"per_year": 0.003, "repair_hours": 4, "maintenance_hours": 1},
    "chiller": {"per_year": 0.118, "repair_hours": 12.6, "maintenance_hours": 16},
    "tower": {"per_year": 0.05, "repair_hours": 16, "maintenance_hours": 8},
    "loop-pump": {"per_year": 0.0063, "repair_hours": 7.1, "maintenance_hours": 2},
    "crah": {"per_year": 0.011, "repair_hours": 2.4, "maintenance_hours": 2},
    "cdu": {"per_year": 0.02, "repair_hours": 8, "maintenance_hours": 4},
    "pump": {"per_year": 0.0063, "repair_hours": 7.1, "maintenance_hours": 2},
}

# Quantiles of the 584 repairs in StepFun's InfiniteHBD trace (SIGCOMM 2025).
REPAIR_HOURS: list[list[float]] = [
    [0, 0.01], [0.1, 0.23], [0.2, 1.08], [0.3, 3.35], [0.4, 11.6], [0.5, 20.4], [0.6, 37.4],
    [0.7, 59.5], [0.8, 110], [0.9, 311], [0.95, 738], [0.98, 1338], [0.99, 1966], [1, 3143],
]  # fmt: skip


def _over(defaults: dict[str, dict[str, Any]], given: Any) -> Any:
    if not isinstance(given, dict) or not all(isinstance(entry, dict) for entry in given.values()):
        return given
    return {name: {**defaults.get(name, {}), **given.get(name, {})} for name in {**defaults, **given}}


class Faults(Strict):
    """Random failures, repairs and checkpoints."""

    servers: bool = False
    """Servers fail at random, and long jobs spend time on checkpoints."""
    plant: bool = False
    """Power and cooling units fail at random."""
    per_1000_server_days: Annotated[float, Field(ge=0, le=100_000)] = 3.79
    """Failures of new servers at `heat_reference_c` (Llama 3: 419 in 2,048 servers over 54 days)."""
    causes: dict[str, Cause] = Field(
        default={name: Cause(**one) for name, one in LLAMA3_CAUSES.items()}, max_length=MAX_CAUSES
    )
    """Changes or additions to the causes of the Llama 3 run."""
    heat_reference_c: Annotated[float, Field(ge=20, le=100)] = 70
    """GPU temperature at which the rate holds."""
    heat_doubling_k: Annotated[float, Field(ge=5)] = 15
    """Heat-related causes double with this much more."""
    age_years: Annotated[float, Field(ge=0, le=30)] = 0
    """Age of the servers at the start."""
    wear_per_year: Annotated[float, Field(ge=0, le=10)] = 0.1
    """The rate grows by this share of its new value each year."""
    repair_hours: Annotated[list[list[float]], Field(min_length=2, max_length=REPAIR_POINTS)] = REPAIR_HOURS
    """Pairs of quantile and hours; by default those of the InfiniteHBD trace."""
    checkpoint_gb_per_gpu: NonNegative = 4
    """Size of a checkpoint, which is written at `network.storage_gb_per_s`."""
    checkpoint_pause_s: NonNegative = 10
    """Further time that each checkpoint stops the job."""
    checkpoint_minutes: Positive | None = None
    """Computing time between checkpoints; by default Young and Daly's best for each job."""
    restart_minutes: NonNegative = 10
    """From getting servers again to computing (5 to 20 in arXiv 2410.21680)."""
    warning_share: Share = 0.4
    """Share of GPU failures, the causes with `heat`, that show in telemetry beforehand (an assumption)."""
    warning_hours: Annotated[float, Field(gt=0, le=720)] = 24
    """Median time from the first sign to such a failure (an assumption)."""
    harmless_per_1000_gpu_days: Annotated[float, Field(ge=0, le=1000)] = 2
    """Bursts of errors that lead to no failure (an assumption)."""
    inspection_hours: Positive = 8
    """Time out for a server that is drained, and found sound (an assumption)."""
    units: dict[str, UnitRates] = {kind: UnitRates(**rates) for kind, rates in UNIT_RATES.items()}
    """Changes to the rates of a kind of unit, such as `[faults.units.ups]`."""
    logistics_hours: NonNegative = 4
    """Added to every plant repair but the utility's."""
    common_cause: Share = 0.05
    """Share of a unit's failures that take its whole bank (2 to 10% in IEC 61508 practice)."""
    both_sides: Share = 0.1
    """Share of those that, in a 2N site, take the other side's bank too."""
    both_feeds: Share = 0.5
    """Share of a utility feed's failures that, in a 2N site, take both feeds."""
    generator_no_start: Share = 0.0094
    """Chance that a generator fails to start (NREL REopt)."""
    generator_late_s: NonNegative = 45
    """With `plant` on, generators take the load up to this much after `power.generator_start_s`."""
    generator_run_hours: Positive = 1100
    """Mean running time to a failure (NREL REopt)."""
    switch_no_transfer: Share = 0.0013
    """Chance that a transfer switch fails on demand (Idaho National Laboratory)."""

    @field_validator("causes", mode="before")
    @classmethod
    def _all_causes(cls, given: Any) -> Any:
        return _over(LLAMA3_CAUSES, given)

    @field_validator("units", mode="before")
    @classmethod
    def _all_units(cls, given: Any) -> Any:
        for kind in given if isinstance(given, dict) else ():
            if kind not in UNIT_RATES:
                raise ValueError(f"{kind!r} is not a kind of unit. {suggest(kind, UNIT_RATES)}")
        return _over(UNIT_RATES, given)

    @model_validator(mode="after")
    def _usable(self) -> Self:
        points = self.repair_hours
        paired = all(len(point) == 2 and point[1] > 0 for point in points)
        rising = paired and all(a[0] < b[0] and a[1] <= b[1] for a, b in pairwise(points))
        if not rising or points[0][0] != 0 or points[-1][0] != 1:
            raise ValueError("repair_hours must be rising pairs of quantile and positive hours, from 0 to 1.")
        if not any(cause.weight for cause in self.causes.values()):
            raise ValueError("at least one cause needs a weight. To stop failures, set servers = false.")
        return self
