"""Hardware types: accelerators, servers, chillers and UPS loss curves."""

import math
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from racktwin.config import Strict, Table, read_toml
from racktwin.errors import suggest
from racktwin.twin.codes import MAX_GPUS
from racktwin.twin.physics.chiller import ChillerCurve

DATA = Path(__file__).parent / "data"
MAX_CORES = 1024
SECTIONS = ("accelerators", "servers", "chillers", "ups")
BY_SIZE = ("nameplate_kw", "airflow_cfm", "host_idle_w", "host_busy_w", "fan_w", "sleep_w")

Positive = Annotated[float, Field(gt=0, le=1e9)]
NonNegative = Annotated[float, Field(ge=0, le=1e9)]
Share = Annotated[float, Field(ge=0, le=1)]
Name = Annotated[str, Field(min_length=1, max_length=100)]
Loss = Annotated[list[Annotated[float, Field(ge=0, le=0.3)]], Field(min_length=3, max_length=3)]
Range = Annotated[list[float], Field(min_length=2, max_length=2)]
Biquadratic = Annotated[list[float], Field(min_length=6, max_length=6)]


class Entry(Strict):
    sources: dict[str, list[str]] = Field(default_factory=dict)
    """The keys that each source gives; `guess` marks unverified ones."""


class Accelerator(Entry):
    """A GPU or other accelerator."""

    tdp_w: Positive
    """Its highest power cap."""
    idle_w: NonNegative
    """Draw with no job."""
    min_cap_w: Positive
    """Its lowest power cap."""
    max_clock_mhz: Positive | None = None
    """Its highest clock; `recommend --gpu-freq` needs it."""
    tflops: Positive
    """Dense 16-bit rate; it sets relative speed in a mixed site."""
    memory_gb: Positive
    """On-package memory."""
    memory_gb_per_s: Positive | None = None
    """Its bandwidth; `plan inference` needs it."""
    all_reduce_gb_per_s: Positive | None = None
    """NCCL's bus bandwidth among eight of them in a server, for plans. By default 0.35 for each of its `tflops`."""
    tflops_at: dict[Literal["fp8", "int8", "fp4"], Positive] = Field(default_factory=dict)
    """Dense rates at the lower precisions that it has: `fp8`, `int8`, `fp4`."""
    throttle_c: Annotated[float, Field(ge=50, le=130)]
    """Throttling holds it at this temperature."""
    shutdown_c: Annotated[float, Field(ge=50, le=150)]
    """Its server shuts down here."""
    cap_stall_w: NonNegative
    """The cap at which the speed curve would reach zero."""
    cap_exponent: Annotated[float, Field(ge=1, le=10)]
    """Shape of the speed curve; 1 is a straight line."""
    air_k_per_w: Positive
    """Junction to inlet air, at full fan speed."""
    liquid_k_per_w: Positive
    """Junction to coolant, at full flow."""
    busy_share: Annotated[float, Field(ge=0.05, le=1)] = 1
    """In a replay, how far from idle to TDP it draws at a measured utilisation of 100%."""
    util_exponent: Annotated[float, Field(ge=0.2, le=4)] = 1
    """That draw goes with utilisation to this power."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if not max(self.idle_w, self.cap_stall_w) < self.min_cap_w <= self.tdp_w:
            raise ValueError("min_cap_w must lie above idle_w and cap_stall_w, and not above tdp_w.")
        if self.shutdown_c <= self.throttle_c:
            raise ValueError("shutdown_c must lie above throttle_c.")
        if max(self.air_k_per_w, self.liquid_k_per_w) * self.tdp_w > 120:
            raise ValueError("air_k_per_w and liquid_k_per_w times tdp_w must be a rise of at most 120 K.")
        return self

    @property
    def bus_gb_per_s(self) -> float:
        return self.all_reduce_gb_per_s or 0.35 * self.tflops


class Server(Entry):
    """A server, as built for air cooling. Cold plates shrink its fans by the share of heat they take."""

    accelerator: str | None = None
    """Name of its accelerator. A CPU node has none."""
    gpus: Annotated[int, Field(ge=0, le=MAX_GPUS)]
    """Accelerators in it; 0 makes it a CPU node."""
    cores: Annotated[int, Field(ge=1, le=MAX_CORES)] | None = None
    """Its CPUs, as the scheduler counts them. A CPU node needs this; in a GPU server they limit no job."""
    rack_units: Annotated[float, Field(gt=0, le=42)] = 8
    """Its height, for plans. A version with cold plates is taken to be half as high."""
    nameplate_kw: Positive
    """Rated maximum, on which feeds and plant are sized."""
    airflow_cfm: Positive
    """Air flow at full fan speed."""
    host_idle_w: NonNegative
    """CPUs, memory and NICs with no job; without GPUs, fans and supply loss."""
    host_busy_w: NonNegative
    """The same with every GPU in use, or in a CPU node every core."""
    fan_w: NonNegative
    """Fan power at full speed."""
    fan_start_k: Annotated[float, Field(ge=0, le=70)] = 27
    """Fans leave 30% speed when the GPU is this far below its throttling point."""
    fan_band_k: Annotated[float, Field(ge=3, le=100)] = 15
    """They reach full speed this much later. The defaults double fan power from 25 to 33 °C, as the DOE reports."""
    preheat_k: Annotated[float, Field(ge=-15, le=30)] = 0
    """Air or coolant warms by this before it reaches the GPUs; it also takes up a sensor's offset."""
    supply_loss: Loss = [0.01, 0.0087, 0.026]
    """Loss a, b, c of power supplies rated at twice the nameplate; the default is 80 PLUS Titanium."""
    sleep_w: NonNegative = 100
    """Draw when asleep."""
    wake_s: NonNegative = 300
    """Time to wake or boot, at idle power."""
    needs_liquid: bool = False
    """It cannot be cooled by air alone."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.gpus and self.accelerator is None:
            raise ValueError("a server with GPUs needs an accelerator.")
        if not self.gpus and (self.accelerator is not None or self.cores is None):
            raise ValueError('a server without GPUs needs cores, and has no accelerator. Begin it with like = "cpu".')
        if self.host_busy_w < self.host_idle_w:
            raise ValueError("host_busy_w must not be below host_idle_w.")
        if self.host_busy_w + self.fan_w >= 1000.0 * self.nameplate_kw:
            raise ValueError("nameplate_kw must lie above host_busy_w and fan_w together.")
        return self


class Chiller(Entry):
    """EnergyPlus-style curves in x, leaving water, and y, entering condenser water or air (°C)."""

    condenser: Literal["water", "air"]
    """What takes its heat."""
    cop: Positive
    """At the curves' reference point."""
    capacity: Biquadratic
    """Capacity factor: terms in 1, x, x², y, y², xy."""
    energy: Biquadratic
    """Energy input factor, likewise."""
    part_load: Annotated[list[float], Field(min_length=4, max_length=4)]
    """Power factor: a cubic in the part-load ratio."""
    least_load: Annotated[float, Field(gt=0, le=1)]
    """Below this ratio it cycles."""
    leaving_c: Range
    """Valid range of x."""
    condenser_c: Range
    """Valid range of y."""

    @model_validator(mode="after")
    def _positive(self) -> Self:
        x, y = np.meshgrid(np.linspace(*self.leaving_c, 9), np.linspace(*self.condenser_c, 9))  # type: ignore[call-overload]
        terms = np.stack([x**0, x, x * x, y, y * y, x * y], axis=-1)
        if (terms @ self.capacity).min() <= 0 or (terms @ self.energy).min() <= 0:
            raise ValueError("the capacity and energy curves must be positive over leaving_c and condenser_c.")
        return self

    def curve(self) -> Any:
        """Return the record that the functions of `physics.chiller` take."""
        return ChillerCurve.from_rows([self.model_dump(include=set(ChillerCurve.fields))])[0]


class Ups(Entry):
    """A type of UPS."""

    loss: Loss
    """Loss over rating is a + b x + c x² at load share x."""


def _resized(model: Table, entry: Table) -> Table:
    """Return the figures of a server that follow its size, for an entry that is like `model` but for that size.

    They go with the number of GPUs, or in a CPU node with the square root of its cores. Both are assumptions.
    """
    try:
        was = Server.model_validate(model)
        ratio = (
            entry.get("gpus", was.gpus) / was.gpus if was.gpus else math.sqrt(entry.get("cores", 0) / (was.cores or 1))
        )
        if not 0 < ratio <= MAX_CORES or ratio == 1:
            return {}
        sized = {key: ratio * getattr(was, key) for key in BY_SIZE}
        usual_w = sized["host_busy_w"] + sized["fan_w"]
        # What the entry states outranks these, and they must not contradict it.
        sized["host_busy_w"] = max(sized["host_busy_w"], entry.get("host_idle_w", 0))
        sized["host_idle_w"] = min(sized["host_idle_w"], entry.get("host_busy_w", math.inf))
        stated_w = entry.get("host_busy_w", sized["host_busy_w"]) + entry.get("fan_w", sized["fan_w"])
    except (TypeError, ValueError, OverflowError):
        return {}  # The entry's own validation says what is wrong.
    sized["nameplate_kw"] += max(stated_w - usual_w, 0.0) / 1000.0
    return sized | {"rack_units": min(max(ratio * was.rack_units, 1.0), 42.0)}


class Catalogue(Strict):
    """Hardware by name."""

    accelerators: dict[str, Accelerator] = Field(default_factory=dict)
    """Your own accelerators. In any entry, `like = "NAME"` copies another's figures first."""
    servers: dict[str, Server] = Field(default_factory=dict)
    """Your own servers. One that is `like` another of a different size gets host, fans and supplies to match."""
    chillers: dict[str, Chiller] = Field(default_factory=dict)
    """Your own chillers."""
    ups: dict[str, Ups] = Field(default_factory=dict)
    """Your own UPS types."""

    @model_validator(mode="before")
    @classmethod
    def _copy_likes(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        table = dict(table)
        for section in SECTIONS:
            if isinstance(table.get(section), dict):
                known, own = dict(_built_in_table()[section]), {}
                for name, entry in table[section].items():
                    if isinstance(entry, dict) and "like" in entry:
                        if not isinstance(entry["like"], str) or entry["like"] not in known:
                            raise ValueError(f"{section}.{name}.like: {suggest(str(entry['like']), known)}")
                        model = known[entry["like"]]
                        entry = {
                            **model,
                            **(_resized(model, entry) if section == "servers" else {}),
                            "sources": {},
                            **entry,
                        }
                        del entry["like"]
                    known[name] = own[name] = entry
                table[section] = own
        return table

    def find(self, section: str, name: str) -> Any:
        """Return an entry of this catalogue, or else of the built-in one."""
        entries = {**getattr(built_in(), section), **getattr(self, section)}
        if name not in entries:
            raise ValueError(f"{name!r} is not among the catalogue's {section}. {suggest(name, entries)}")
        return entries[name]


@cache
def _built_in_table() -> Table:
    return read_toml(DATA / "catalogue.toml")


@cache
def built_in() -> Catalogue:
    """Return the catalogue that ships with Racktwin."""
    return Catalogue.model_validate({section: _built_in_table()[section] for section in SECTIONS})
