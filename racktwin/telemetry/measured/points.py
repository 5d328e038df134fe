"""Series as time-series databases hold them, by measurement, field and tags, gathered into a frame of channels."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from racktwin.config import read_toml
from racktwin.telemetry.measured import cleaning
from racktwin.telemetry.measured.channels import Channel, channel, recognise
from racktwin.telemetry.measured.mapping import Map, split_unit
from racktwin.telemetry.readers.result import Reading

OWN_MEASUREMENT = "racktwin"
_UNSAFE = re.compile(r"\\(?=[,= \\\n\r\t%]|$)|[\n\r\t]|%(?=5C|0A|0D|09|25)")
"""What line protocol cannot carry in a tag. Racktwin's own layout writes it as %XX."""


def encode_device(name: str) -> str:
    return _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name)


def _decode_device(tag: str) -> str:
    return re.sub(r"%(5C|0A|0D|09|25)", lambda match: chr(int(match[1], 16)), tag)


@dataclass(frozen=True)
class MetricLayout:
    """An entry of `layouts.toml`, or one of the user's map, which has no `device` lists but names all of its tags."""

    name: str
    metric: str
    measurement: str = ".*"
    field: str = ".*"
    unit: str = ""
    tags: Mapping[str, str] | None = None
    device: list[list[str]] | None = None
    entry: tuple[str, str] | None = None

    def fits(self, measurement: str, name: str) -> bool:
        return bool(
            re.fullmatch(self.measurement, measurement, re.DOTALL) and re.fullmatch(self.field, name, re.DOTALL)
        )

    def found(self, measurement: str, name: str, tags: Mapping[str, str]) -> tuple[Channel, str, int] | None:
        return recognise(
            self.metric.format_map(defaultdict(lambda: "0", {**tags, "measurement": measurement, "field": name}))
        )

    def device_of(self, tags: Mapping[str, str]) -> str:
        if self.device is None:
            return "/".join(value for key, value in sorted(tags.items()) if value and key not in (self.tags or {}))
        return next(
            ("/".join(tags[key] for key in keys) for keys in self.device if all(tags.get(key) for key in keys)), ""
        )


LAYOUTS = [MetricLayout(**table) for table in read_toml(Path(__file__).with_name("layouts.toml"))["layouts"]]


def _mapped_layouts(mapping: Map) -> list[MetricLayout]:
    """Read entries of the form `measurement.field{tag=value,...}:unit`. Either name may hold dots."""
    layouts, device = [], [[part.strip() for part in text.split("+")] for text in mapping.sources("device")] or None
    for name, text in mapping.channels:
        source, unit = split_unit(text)
        match = re.fullmatch(r"(.*)\{(.*=.*)\}", source, re.DOTALL)
        pairs = (pair.partition("=") for pair in re.split(r",(?=[^,=]+=)", match[2])) if match else ()
        tags, source = (
            {key.strip(): re.escape(value.strip().strip('"')) for key, _, value in pairs},
            match[1] if match else source,
        )
        splits = [
            (re.escape(source[: dot.start()]), re.escape(source[dot.end() :])) for dot in re.finditer(r"\.", source)
        ]
        for measurement, own in (*splits, (".*", re.escape(source)), (re.escape(source), "gauge|counter|value")):
            layouts.append(MetricLayout("mapped", name, measurement, own, unit, tags, device, (name, text)))
    return layouts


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
        self._all, self._known = [*_mapped_layouts(self.mapping), *LAYOUTS], dict[tuple[str, str], list[MetricLayout]]()
        self._parts: dict[tuple[str, int], list[tuple[NDArray, str, NDArray]]] = defaultdict(list)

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

    def add(self, measurement: str, name: str, tags: Mapping[str, str], times_us: NDArray, values: NDArray) -> None:
        """Take one series, whose times are microseconds from 1970."""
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
        one, unit, rank = layout.found(measurement, name, tags) or (channel(""), "", 0)
        scale, offset = one.conversion(layout.unit or unit, f"{self.where}, {measurement}.{name}")
        blank, device = cleaning.is_blank_marker(values), layout.device_of(tags)
        cleaning.count(self.cleaned, cleaning.BLANK, blank.sum())
        self.layouts.add(layout.name)
        self.used.setdefault(one.name, f"{measurement}.{name}")
        self.mapping.taken.update([layout.entry] if layout.entry else [])
        kept = ~(blank | np.isnan(values))
        device = _decode_device(device) if measurement == OWN_MEASUREMENT else device
        if host := tags.get("Hostname") or tags.get("hostname") or tags.get("host"):
            self.mapping.hosts[device] = host
        self._parts[one.name, rank].append((times_us[kept], device, values[kept] * scale + offset))

    def frame(self) -> pd.DataFrame:
        """Return what was added since the last call: a row for each time and device."""
        parts, self._parts = self._parts, defaultdict(list)
        devices = np.array(sorted({device for series in parts.values() for _, device, _ in series}), object)
        number, columns = (
            {device: at for at, device in enumerate(devices)},
            dict[str, tuple[NDArray, NDArray, NDArray]](),
        )
        # Where two metrics hold one channel, such as a lifetime count and one since boot, the better one stands.
        for name, rank in sorted(parts, reverse=True):
            times, owners, values = zip(*parts[name, rank], strict=True)
            own = np.repeat([number[device] for device in owners], [len(part) for part in times])
            columns[name] = (np.concatenate(times).astype(np.int64), own, np.concatenate(values))
        if not columns:
            return pd.DataFrame(
                {"time": pd.to_datetime([], utc=True).as_unit("us"), "device": pd.Series([], dtype="str")}
            )
        slots, moments = pd.factorize(np.concatenate([times for times, _, _ in columns.values()]), sort=True)
        rows, keys = pd.factorize(
            slots * len(devices) + np.concatenate([own for _, own, _ in columns.values()]), sort=True
        )
        frame = pd.DataFrame({
            "time": pd.to_datetime(moments[keys // len(devices)], unit="us", utc=True),
            "device": pd.array(devices, dtype="str").take(keys % len(devices)),
        })  # fmt: skip
        ends = np.cumsum([len(values) for _, _, values in columns.values()])
        for name, own in sorted(zip(columns, np.split(rows, ends[:-1]), strict=True)):
            frame[name] = self._by_row(name, own, columns[name][2], len(frame))
        return frame

    def _by_row(self, name: str, rows: NDArray, values: NDArray, length: int) -> NDArray[np.float64]:
        out, counts = np.full(length, np.nan), np.bincount(rows, minlength=length)
        out[rows] = values
        if counts.max(initial=0) > 1:
            cleaning.count(
                self.cleaned,
                "repeated readings, such as those of MIG slices, taken once",
                len(rows) - np.count_nonzero(counts),
            )
            merged = pd.Series(values).groupby(rows).agg("mean" if channel(name).kind == "gauge" else "max")
            out[merged.index] = merged
        return out

    def reading(self, path: Path, form: str, notes: Iterable[str] = ()) -> Reading:
        """Return all that was added, not yet cleaned."""
        found = [f"layout: {name}" for name in sorted(self.layouts) if form != "Prometheus text"]
        frame = self.frame()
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
