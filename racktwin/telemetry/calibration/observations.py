"""Telemetry as the twin takes it: rows of the whole site, of single servers and of single GPUs."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from racktwin.errors import InputError
from racktwin.telemetry.readers.result import Reading
from racktwin.twin.physics.moist_air import SEA_LEVEL_PA, saturation_pa, wet_bulb_c
from racktwin.wording import counted

POWERS = ("it_kw", "facility_kw", "cooling_kw", "heat_kw", "liquid_kw", "chiller_kw", "tower_kw", "pump_kw", "crah_kw")
SETPOINTS = ("chilled_water_c", "supply_air_c", "liquid_supply_c")
COLD_PLANT = ("cooling_kw", "chiller_kw", "tower_kw", "pump_kw")
WEATHER = ("dry_bulb_c", "wet_bulb_c")
GPU_CHANNELS = ("gpu_util", "gpu_w", "gpu_c")
RETURNS = {"liquid_return_c": ("liquid_kw", "liquid_supply_c"), "chilled_return_c": ("heat_kw", "chilled_water_c")}
"""Each loop's return temperature, with the load and the supply from which it follows."""
LOADS = ("it_kw", "heat_kw", "gpu_w", "gpu_util", "liquid_kw")
"""What can drive the whole site, best first."""
_IT_STAND_INS = {"server_w": 0.001, "supply_w": 0.001, "ups_kw": 1.0}
_LEAST_REPORTING = 0.9
_ASSUMED_DRY_C, _ASSUMED_HUMIDITY, _ASSUMED_DEPRESSION_K = 20.0, 0.5, 4.0


def _seconds(times: pd.Series | pd.Index) -> np.ndarray:
    return pd.DatetimeIndex(times).as_unit("us").asi8 / 1e6


def _step_s(rows: pd.DataFrame) -> float:
    gaps = rows.groupby("device", sort=False)["time"].diff().dt.total_seconds().dropna()
    return float(gaps.median()) if len(gaps) else 3600.0


def _of_site(frame: pd.DataFrame, name: str, summed: bool, notes: list[str]) -> pd.Series:
    """Return a channel for the whole site. Its own row outranks devices, whose sum needs nearly all of them."""
    rows = frame.loc[frame[name].notna(), ["time", "device", name]]
    if (rows["device"] == "").any() or rows["device"].nunique() == 1:
        return rows[rows["device"] == rows["device"].min()].set_index("time")[name]
    # Devices are read at slightly different moments.
    slots = rows.groupby([rows["time"].dt.round(pd.Timedelta(seconds=max(round(_step_s(rows)), 1))), "device"])[
        name
    ].mean()
    if not summed:
        return slots.groupby("time").mean()
    # A device counts from its first reading to its last, and while silent it is taken to do as the others do.
    spans = slots.reset_index().groupby("device").agg(first=("time", "min"), last=("time", "max"), usual=(name, "mean"))
    present = (
        pd.Series(spans["usual"].reindex(slots.index.get_level_values("device")).to_numpy(), slots.index)
        .groupby("time")
        .sum()
    )
    began, ended = (
        spans.groupby(end)["usual"].sum().reindex(present.index, fill_value=0.0) for end in ("first", "last")
    )
    share = present / (began.cumsum() - ended.cumsum() + ended).clip(lower=1e-12)
    short = share < _LEAST_REPORTING
    notes.append(
        f"{name} is the sum over {counted(len(spans), 'device')}"
        + (f"; in {counted(short.sum(), 'step')} too few of them reported" if short.any() else "")
    )
    return (slots.groupby("time").sum() / share)[~short]


def _at(series: pd.Series, times: pd.DatetimeIndex, step_s: float) -> pd.Series:
    """Return a series at these times: as it stands, as means over the step if finer, or else bridged between rows."""
    own_s, wanted_s = _seconds(series.index), _seconds(times)
    own_step_s = float(np.median(np.diff(own_s))) if len(own_s) > 1 else step_s
    if own_step_s < 0.6 * step_s:
        sums, (first, end) = np.cumsum(np.append(0.0, series)), np.searchsorted(own_s, [wanted_s, wanted_s + step_s])
        return pd.Series((sums[end] - sums[first]) / np.where(end > first, end - first, np.nan), times)
    if times.isin(series.index).mean() > 0.5:
        return series.reindex(times)
    after = np.searchsorted(own_s, wanted_s).clip(0, len(own_s) - 1)
    nearest_s = np.minimum(np.abs(own_s[after] - wanted_s), np.abs(own_s[(after - 1).clip(0)] - wanted_s))
    return pd.Series(np.interp(wanted_s, own_s, series), times).where(nearest_s <= max(own_step_s, step_s))


def _filled(values: pd.Series) -> pd.Series:
    known = values.dropna()
    return pd.Series(np.interp(_seconds(values.index), _seconds(known.index), known), values.index)


def _complete_weather(site: pd.DataFrame, notes: list[str]) -> None:
    given = [name for name in WEATHER if name in site]
    for name in given:
        if missing := int(site[name].isna().sum()):
            notes.append(f"{name} is bridged in {counted(missing, 'row')}")
        site[name] = _filled(site[name])
    if not given:
        site["dry_bulb_c"] = _ASSUMED_DRY_C
        notes.append(f"there is no weather, so {_ASSUMED_DRY_C:g} °C is assumed; give a weather file too")
    if "dry_bulb_c" not in site:
        site["dry_bulb_c"] = site["wet_bulb_c"] + _ASSUMED_DEPRESSION_K
        notes.append(f"the dry bulb is assumed {_ASSUMED_DEPRESSION_K:g} K above the wet bulb")
    if "wet_bulb_c" not in site:
        dry_c = site["dry_bulb_c"].to_numpy()
        site["wet_bulb_c"] = wet_bulb_c(dry_c, _ASSUMED_HUMIDITY * saturation_pa(dry_c), SEA_LEVEL_PA)
        notes += [f"the wet bulb assumes a humidity of {_ASSUMED_HUMIDITY:.0%}"] if given else []


def _nodes(reading: Reading, frame: pd.DataFrame) -> pd.DataFrame:
    """Return each server's measured power beside that of its GPUs, at the times when all of them reported."""
    rows = frame.reindex(columns=["time", "device", "gpu_w", "server_w"])
    servers = rows.dropna(subset="server_w")
    if servers.empty or rows["gpu_w"].isna().all():
        return servers[:0].drop(columns="gpu_w").assign(gpus=0, gpus_w=0.0)
    step = pd.Timedelta(seconds=max(round(_step_s(servers)), 1))
    rows = rows.assign(time=rows["time"].dt.round(step), host=reading.tenancy.hosts_of(rows["device"].astype("str")))
    each = rows.groupby(["host", "time", "device"], observed=True)[["gpu_w", "server_w"]].mean()
    nodes = each.groupby(["host", "time"]).agg(
        gpus=("gpu_w", "count"), gpus_w=("gpu_w", "sum"), server_w=("server_w", "mean")
    )
    whole = (nodes["gpus"] > 0) & (nodes["gpus"] == nodes.groupby("host")["gpus"].transform("max"))
    return nodes[whole].dropna().reset_index().rename(columns={"host": "device"})


@dataclass(frozen=True, eq=False)
class Observations:
    """`site` has a row for each time at which the `load` is known, with weather and setpoints complete.

    `gpus` has `time`, `device` and GPU channels, by device and then time. `nodes` has `time`, `device`, `server_w`, and
    the number and summed power of that server's GPUs as `gpus` and `gpus_w`. `measured` names the site's channels
    that are not assumed.
    """

    site: pd.DataFrame
    gpus: pd.DataFrame
    nodes: pd.DataFrame
    load: str
    step_s: float
    measured: tuple[str, ...]
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, reading: Reading, liquid: bool = True) -> Self:
        """Arrange telemetry. Without `liquid` the site has no warm loop, whose channels are then left out."""
        frame, notes = reading.frame if "device" in reading.frame else reading.frame.assign(device=""), list[str]()
        if not liquid and (unused := [name for name in ("liquid_kw", "liquid_return_c") if name in frame]):
            advice = f"the site has no liquid racks, as liquid-100kw has, and so no use for {' and '.join(unused)}"
            if not set(frame) & {*LOADS[:-1], *_IT_STAND_INS}:
                raise InputError(f"{reading.title}: {advice}.")
            frame, notes = frame.drop(columns=unused), [advice]
        names = [
            name
            for name in (*POWERS, *WEATHER, *SETPOINTS, *RETURNS, "inlet_c", *GPU_CHANNELS)
            if name in frame and frame[name].notna().any()
        ]
        series = {name: _of_site(frame, name, name in POWERS, notes) for name in names}
        if "it_kw" not in series and (other := next((name for name in _IT_STAND_INS if name in frame), None)):
            series["it_kw"] = _of_site(frame, other, True, notes) * _IT_STAND_INS[other]
            notes.append(f"{other} stands for the IT power")
        elif "it_kw" not in series and {"heat_kw", "liquid_kw"} <= set(series) and not set(COLD_PLANT) & set(series):
            series["it_kw"] = (series["heat_kw"] + series["liquid_kw"]).dropna()
            notes.append("heat_kw and liquid_kw together stand for the IT power")
        load = next((name for name in LOADS if name in series and len(series[name])), None)
        if load is None and (empty := [name for name in (*LOADS, *_IT_STAND_INS) if name in frame]):
            raise InputError(
                f"{reading.title}: {empty[0]} has no readings from {frame['time'].min():%Y-%m-%d %H:%M} to "
                f"{frame['time'].max():%Y-%m-%d %H:%M} UTC. Change --start and --days to a period that it covers."
            )
        if load is None:
            raise InputError(
                f"{reading.title}: nothing here can drive the twin. It needs one of {', '.join(LOADS)}, and has "
                f"{', '.join(reading.frame.columns.drop(['time', 'device'], errors='ignore'))}. Name it with --map."
            )
        times = pd.DatetimeIndex(series[load].index, name="time")
        step_s = max(float(np.median(np.diff(_seconds(times)))), 0.001) if len(times) > 1 else 3600.0
        site = pd.DataFrame({name: _at(values, times, step_s) for name, values in series.items() if len(values)})
        notes += [
            f"{name} does not cover the times of {load}, and is not used" for name in site.columns[site.isna().all()]
        ]
        site = site.dropna(axis=1, how="all")
        measured = tuple(site.columns)
        notes += [
            f"{name} needs {' and '.join(inputs)} beside it, and is not used"
            for name, inputs in RETURNS.items()
            if name in measured and not set(inputs) <= set(measured)
        ]
        _complete_weather(site, notes)
        for name in set(SETPOINTS) & set(measured):
            site[name] = _filled(site[name])
        if {"facility_kw", "it_kw"} <= set(measured):
            site["overhead_kw"], measured = site["facility_kw"] - site["it_kw"], (*measured, "overhead_kw")
        own = [name for name in GPU_CHANNELS if name in names]
        gpus = frame.loc[frame[own].notna().any(axis=1), ["time", "device", *own]].sort_values("device", kind="stable")
        return cls(site, gpus, _nodes(reading, frame), load, step_s, measured, notes)

    def rows_of(self, channel: str) -> pd.DataFrame:
        """Return the table that has a channel: that of the GPUs, of the servers or of the site."""
        return self.gpus if channel.startswith("gpu_") else self.nodes if channel == "server_w" else self.site

    def times_of(self, channel: str) -> pd.Series:
        rows = self.rows_of(channel)
        return rows["time"] if "time" in rows else rows.index.to_series()

    def between(self, first: pd.Timestamp | None, end: pd.Timestamp | None) -> Self:
        """Return the part from one time up to another."""

        def inside(times: pd.Series | pd.Index) -> np.ndarray:
            return np.asarray(
                (True if first is None else times >= first) & (True if end is None else times < end) & times.notna()
            )

        gpus, nodes = (rows[inside(rows["time"])] for rows in (self.gpus, self.nodes))
        return replace(self, site=self.site[inside(self.site.index)], gpus=gpus, nodes=nodes)

    def thinned(self, most_rows: int, most_gpu_rows: int) -> Self:
        """Return less of it, for fitting: site rows as means of up to an hour, evenly picked, and fewer GPU rows."""
        site, step_s, gpus = self.site, self.step_s, self.gpus
        if (merge := min(-(-len(site) // most_rows), int(3600.0 / step_s))) > 1:
            site, step_s = site.groupby(site.index.floor(pd.Timedelta(seconds=merge * step_s))).mean(), merge * step_s
        site = site.iloc[np.unique(np.linspace(0, len(site) - 1, min(most_rows, len(site))).astype(int))]
        if len(gpus) > most_gpu_rows:
            # Short runs of rows keep each GPU's lag.
            gpus = gpus[np.arange(len(gpus)) // 50 % -(-len(gpus) // most_gpu_rows) == 0]
        nodes = self.nodes.iloc[:: len(self.nodes) // most_gpu_rows + 1]
        return replace(self, site=site, gpus=gpus, nodes=nodes, step_s=step_s)
