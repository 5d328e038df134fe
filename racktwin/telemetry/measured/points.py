"""Series as time-series databases hold them, by measurement, field and tags, gathered into a frame of channels."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from racktwin.telemetry.measured import cleaning, devices
from racktwin.telemetry.measured.channels import channel, is_percent
from racktwin.telemetry.measured.layouts import LAYOUTS, MetricLayout, mapped_layouts
from racktwin.telemetry.measured.mapping import Map
from racktwin.telemetry.measured.repeats import count, one_each
from racktwin.telemetry.measured.tenancy import host_label, job_label
from racktwin.telemetry.readers.parsing.labels import separating
from racktwin.telemetry.readers.parsing.units import plain
from racktwin.telemetry.readers.result import Reading

OWN_MEASUREMENT = "racktwin"
_MOST_EXAMINED = 50
_UNSAFE = re.compile(r"\\(?=[,= \\\n\r\t%]|$)|[\n\r\t]|%(?=5C|0A|0D|09|25)")
"""What line protocol cannot carry in a tag. Racktwin's own layout writes it as %XX."""


def encode_device(name: str) -> str:
    return _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name)


def _decode_device(tag: str) -> str:
    return re.sub(r"%(5C|0A|0D|09|25)", lambda match: chr(int(match[1], 16)), tag)


def _has_tags(tags: Mapping[str, str], names: str) -> bool:
    return all(tags.get(part.strip()) for part in names.split("+"))


@dataclass(eq=False)
class _Series:
    """One series of a channel.

    Attributes:
        labels: Its other tags, any of which may turn out to name the device too.
        tenant: Its tags that say only what runs on the device.
        whole: Its device is settled, by a serial number or by the user.
        rank: The preference of its metric's name, 0 being best.
        unstated: It is a share whose name says nothing of percent.
        counts: How many readings each value is the mean of, if a server took means.
        job: The job or pod that its tags name.
    """

    times_us: NDArray
    values: NDArray
    device: str
    labels: dict[str, str]
    tenant: tuple[str, ...]
    whole: bool
    rank: int
    unstated: bool
    counts: NDArray | None
    job: str


def _best_names(series: list[_Series]) -> list[_Series]:
    """Of two metrics for one channel at once, such as a lifetime count and one since boot, keep the better."""
    if len({one.rank for one in series}) == 1:
        return series
    spans: dict[str, list[tuple[int, float, float]]] = defaultdict(list)
    for one in series:
        spans[one.device].append((one.rank, one.times_us.min(), one.times_us.max()))
    return [
        one
        for one in series
        if not any(
            rank < one.rank and first <= one.times_us.max() and one.times_us.min() <= last
            for rank, first, last in spans[one.device]
        )
    ]


@dataclass
class Gatherer:
    """Takes series one by one, and keeps an account of what it used and what it ignored."""

    mapping: Map
    where: object
    layouts: set[str] = field(default_factory=set)
    used: dict[str, str] = field(default_factory=dict)
    ignored: set[str] = field(default_factory=set)
    cleaned: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._all, self._known = [*mapped_layouts(self.mapping), *LAYOUTS], dict[tuple[str, str], list[MetricLayout]]()
        self._parts: dict[str, list[_Series]] = defaultdict(list)
        # What one window of a long pull shows also holds for the later ones.
        self._naming, self._in_percent = list[str](), set[tuple[str, int]]()

    def candidates(self, measurement: str, name: str) -> list[MetricLayout]:
        """Return the layouts that may take a field, depending on its tags."""
        if (measurement, name) not in self._known:
            self._known[measurement, name] = [
                layout
                for layout in self._all
                if layout.fits(measurement, name)
                and (found := layout.found(measurement, name, {}))
                and (layout.entry or not self.mapping.sources(found[0].name))
            ]
        return self._known[measurement, name]

    def add(
        self,
        measurement: str,
        name: str,
        tags: Mapping[str, str],
        times_us: NDArray,
        values: NDArray,
        unit: str = "",
        counts: NDArray | None = None,
    ) -> None:
        """Take one series, whose times are microseconds from 1970. `unit` is given if the values carried one."""
        for layout in self.candidates(measurement, name):
            if all(
                re.fullmatch(pattern, tags.get(key, ""), re.IGNORECASE) for key, pattern in (layout.tags or {}).items()
            ):
                break
        else:
            self.ignored.add(
                f"{measurement}.{name}"
                + (f"{{name={tags['name']}}}" if self.candidates(measurement, name) and "name" in tags else "")
            )
            return
        one, implied, rank = layout.found(measurement, name, tags) or (channel(""), "", 0)
        unit = unit or layout.unit or implied
        scale, offset = one.conversion(unit, f"{self.where}, {measurement}.{name}")
        blank, keys = cleaning.is_blank_marker(values), layout.labels_of(tags)
        count(self.cleaned, cleaning.BLANK, blank.sum())
        self.layouts.add(layout.name)
        self.used.setdefault(one.name, f"{measurement}.{name}")
        self.mapping.taken.update([layout.entry] if layout.entry else [])
        if chosen := next((text for text in self.mapping.sources("device") if _has_tags(tags, text)), None):
            keys = [part.strip() for part in chosen.split("+")]
            self.mapping.taken.add(("device", chosen))
        device = "/".join(tags[key] for key in keys)
        device = _decode_device(device) if measurement == OWN_MEASUREMENT else device
        if host := host_label(tags):
            self.mapping.tenancy.hosts[device] = host
        if not (kept := ~(blank | np.isnan(values))).any():
            return
        rest, serial = {key: value for key, value in tags.items() if key not in keys}, devices.is_whole(keys)
        tenant = [key for key in rest if serial or (plain(key) in devices.TENANTS and devices.has_slot(keys))]
        self._parts[one.name].append(
            _Series(
                times_us[kept].astype(np.int64),
                values[kept] * scale + offset,
                device,
                {key: value for key, value in rest.items() if key not in tenant},
                tuple(rest[key] for key in tenant),
                serial or bool(chosen),
                rank,
                one.unit == "share" and not unit,
                None if counts is None else counts[kept],
                job_label(tags),
            )
        )

    def _find_naming(self, series: list[_Series]) -> None:
        """Look for tags that no layout knows, but which tell apart series that run side by side."""
        by_device: dict[tuple[str, int], list[_Series]] = defaultdict(list)
        for one in series:
            by_device[self._device(one), one.rank] += [] if one.whole else [one]
        shared = [group for group in by_device.values() if any(one.labels != group[0].labels for one in group)]
        if not shared or self.mapping.setting("repeats") in ("sum", "mean"):
            return
        members = [(at, one) for at, group in enumerate(shared[:_MOST_EXAMINED]) for one in group]
        rows = np.repeat(np.arange(len(members)), [len(one.values) for _, one in members])
        labels = pd.DataFrame([one.labels for _, one in members], dtype="str").fillna("")
        times = pd.Series(np.concatenate([one.times_us for _, one in members]).astype("datetime64[us]"))
        known = pd.Series(np.array([at for at, _ in members])[rows])
        found = separating(labels.take(rows).reset_index(drop=True), times, known)
        devices.check_parts(labels[found], self.where, "a map such as it_kw=SOURCE{TAG=VALUE}")
        self._naming += [key for key in found if key not in self._naming]

    def _device(self, one: _Series) -> str:
        more = [] if one.whole else [one.labels[key] for key in self._naming if one.labels.get(key)]
        device = "/".join([one.device, *more]).lstrip("/") if more else one.device
        if host := host_label(one.labels) or self.mapping.tenancy.hosts.get(one.device):
            self.mapping.tenancy.hosts[device] = host
        return device

    def _as_shares(self, name: str, series: list[_Series]) -> None:
        """DCGM 4.6 gives a ratio in percent. One idle GPU does not show that, so all are judged together."""
        for rank in {one.rank for one in series if one.unstated}:
            alike = [one for one in series if one.unstated and one.rank == rank]
            if (name, rank) in self._in_percent or is_percent(pd.Series(np.concatenate([one.values for one in alike]))):
                self._in_percent.add((name, rank))
                for one in alike:
                    one.values = one.values / 100.0

    def frame(self) -> pd.DataFrame:
        """Return what was added since the last call: a row for each time and device."""
        parts, self._parts = self._parts, defaultdict(list)
        if not parts:
            return pd.DataFrame(
                {"time": pd.to_datetime([], utc=True).as_unit("us"), "device": pd.Series([], dtype="str")}
            )
        for name, series in parts.items():
            self._find_naming(series)
            self._as_shares(name, series)
        for one in (one for series in parts.values() for one in series):
            one.device = self._device(one)
        parts = {name: _best_names(series) for name, series in sorted(parts.items())}
        every = [one for series in parts.values() for one in series]
        for one in next((parts[name] for name in ("gpu_w", "gpu_util") if name in parts), ()):
            if one.job:
                self.mapping.tenancy.note(one.device, one.job, one.times_us)
        owners, names = pd.factorize(np.array([one.device for one in every], object), sort=True)
        slots, moments = pd.factorize(np.concatenate([one.times_us for one in every]), sort=True)
        rows, keys = pd.factorize(slots * len(names) + np.repeat(owners, [len(one.values) for one in every]), sort=True)
        frame = pd.DataFrame({
            "time": pd.to_datetime(moments[keys // len(names)], unit="us", utc=True),
            "device": pd.array(names, dtype="str").take(keys % len(names)),
        })  # fmt: skip
        ends = np.cumsum([sum(len(one.values) for one in series) for series in parts.values()])
        for (name, series), own in zip(parts.items(), np.split(rows, ends[:-1]), strict=True):
            frame[name] = self._by_row(name, series, own, len(frame))
        return frame

    def _by_row(self, name: str, series: list[_Series], rows: NDArray, length: int) -> NDArray[np.float64]:
        out, values = np.full(length, np.nan), pd.Series(np.concatenate([one.values for one in series]), name=name)
        out[rows] = values
        if np.bincount(rows).max() < 2:
            return out
        # First each series is settled, then the MIG slices or jobs of one device, and then what shares its name.
        sizes, how = [len(one.values) for one in series], self.mapping.setting("repeats")
        keys = pd.DataFrame({
            "row": rows,
            "labels": np.repeat(pd.factorize(np.array([repr(one.labels) for one in series]))[0], sizes),
            "tenant": np.repeat(pd.factorize(np.array([repr(one.tenant) for one in series]))[0], sizes),
        })  # fmt: skip
        if channel(name).kind == "gauge" and all(one.counts is not None for one in series):
            # A pod or a power state that changed within a step has split the step's mean.
            counts, whole = pd.Series(np.concatenate([one.counts for one in series])), [keys["row"], keys["labels"]]
            values = (
                (values * counts).groupby(whole).transform("sum") / counts.groupby(whole).transform("sum")
            ).rename(name)
        for by, way in ((["row", "labels", "tenant"], how), (["row", "labels"], "same"), (["row"], how)):
            slots = keys.groupby(by).ngroup().to_numpy()
            values, keys = one_each(values, slots, way, self.cleaned, self.where), keys.groupby(slots).first()
        out[keys["row"]] = values
        return out

    def reading(self, path: Path, form: str, notes: Iterable[str] = ()) -> Reading:
        """Return all that was added, not yet cleaned."""
        found = [f"layout: {name}" for name in sorted(self.layouts) if form != "Prometheus text"]
        frame = self.frame()
        found += [f"{name} rises above 1, so it is read as percent" for name in dict(self._in_percent)]
        found += [f"devices are also told apart by {', '.join(self._naming)}"] if self._naming else []
        return Reading(
            path,
            "telemetry",
            form,
            frame,
            self.used,
            notes=[*found, *notes],
            cleaned=self.cleaned,
            ignored=sorted(self.ignored),
        )
