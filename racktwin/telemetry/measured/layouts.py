"""How collectors lay out their series by measurement, field and tags, and the same for the user's map."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from racktwin.config import read_toml
from racktwin.telemetry.measured.channels import Channel, recognise
from racktwin.telemetry.measured.mapping import Map, split_unit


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

    def labels_of(self, tags: Mapping[str, str]) -> list[str]:
        """Return the tags that name a series' device."""
        if self.device is None:
            return [key for key, value in sorted(tags.items()) if value and key not in (self.tags or {})]
        return next((keys for keys in self.device if all(tags.get(key) for key in keys)), [])


LAYOUTS = [MetricLayout(**table) for table in read_toml(Path(__file__).with_name("layouts.toml"))["layouts"]]


def mapped_layouts(mapping: Map) -> list[MetricLayout]:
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
