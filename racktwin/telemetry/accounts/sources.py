"""Reading what an account rests on. Nothing synthetic may stand in for any of it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from racktwin.errors import InputError
from racktwin.progress import Progress
from racktwin.telemetry.accounts.meters import RATES, Meters
from racktwin.telemetry.loader import is_url, read_mapped
from racktwin.telemetry.measured.channels import is_channel
from racktwin.telemetry.measured.mapping import Map
from racktwin.telemetry.readers import grid
from racktwin.telemetry.readers.parsing.columns import Columns
from racktwin.telemetry.readers.parsing.tables import from_frame
from racktwin.telemetry.readers.result import Reading, check_map
from racktwin.telemetry.scenarios.schema import Files
from racktwin.telemetry.scenarios.sources import Source

_FLAT = re.compile(r"(-?\d+(?:\.\d+)?)\s*([^\d\s./,_-][^.]*)?")
_ALWAYS = ["1970-01-01T00:00Z", "2085-01-01T00:00Z"]


def _flat(kind: str, number: str, unit: str | None) -> Source:
    """Return one figure for all time, whose unit is read as a column's would be."""
    flag = Path(f"--{kind}")
    if not unit:
        example = "'390 g/kWh'" if kind == "carbon" else "'120 EUR/MWh'"
        raise InputError(f"{flag} {number}: give the unit too, as in {example}.")
    frame = pd.DataFrame({"time": _ALWAYS, f"{kind} ({unit})": [float(number)] * 2})
    reading = (grid.read_carbon_table if kind == "carbon" else grid.read_price_table)(Columns(from_frame(frame, flag)))
    reading.path, reading.format, reading.used = Path(f"{number} {unit.replace('/', ' per ')}"), "one figure", {}
    return Source(kind, [reading])


@dataclass
class Sources:
    """Reads inputs into `meters`, and keeps their `origins` for the summary."""

    meters: Meters
    tz: str | None
    pairs: list[tuple[str, str]]
    origins: dict[str, dict[str, Any]] = field(default_factory=dict)
    readings: list[Reading] = field(default_factory=list)

    def note(self, kind: str, name: str, notes: list[str]) -> None:
        self.origins[kind] = {"source": name, "synthetic": False, "notes": notes}

    def telemetry(
        self,
        sources: Sequence[str],
        bucket: str | None,
        period: tuple[pd.Timestamp | None, float | None],
        progress: Progress | None,
    ) -> None:
        """Read the meters. Only a server is asked for the `period`; a file's reading may begin before it."""
        start, days = period if any(map(is_url, sources)) else (None, None)
        # A map that was made for a replay also names channels, such as the weather, that an account does without.
        pairs = [(name, text) for name, text in self.pairs if name in RATES or not (is_channel(name) and text)]
        mapping = Map(pairs, metered={})
        reading = read_mapped(sources, mapping, bucket=bucket, start=start, days=days, tz=self.tz, progress=progress)
        if reading.relative:
            raise InputError(f"{reading.title}: its times have no dates, which an account by month needs.")
        self.meters.add_telemetry(reading, mapping.metered or {})
        if "facility_kw" not in self.meters.steps:
            has = [*reading.used.values(), *reading.ignored]
            raise InputError(
                f"{reading.title}: an account needs the whole facility's electricity. Name it, as in "
                "--map facility_kw=Total:kW, --map facility_kw=Meter:kWh_total or --map 'facility_kw=it + cooling'. "
                f"It has: {', '.join(map(repr, has[:30]))}."
            )
        self.readings.append(reading)
        self.note("telemetry", reading.title, reading.account())

    def series(self, kind: str, names: Sequence[str], end: pd.Timestamp, days: float) -> Reading:
        """Read the grid's carbon intensity or price, from files or from one figure with its unit."""
        if len(names) == 1 and not Path(names[0]).exists() and (flat := _FLAT.fullmatch(names[0].strip())):
            source = _flat(kind, flat[1], flat[2])
        else:
            files = Files(file=list(names), tz=self.tz, map=[f"{name}={text}" for name, text in self.pairs])
            source = Source.open(kind, files, Path(), end=end, days=days)
            self.readings += source.readings
        if not source.readings or source.readings[0].relative:
            raise InputError(f"{source.name}: an account takes real {kind} with its dates, and nothing synthetic.")
        if source.readings[0].carbon_basis == "marginal":
            raise InputError(
                f"{source.name}: this is marginal carbon, which says what a change would save. An account of "
                "emissions needs the grid's average."
            )
        self.meters.add_series(grid.COLUMNS[kind], source.frame, source.name)
        self.note(kind, source.name, source.account)
        return source.readings[0]

    def check_map(self) -> None:
        check_map(self.readings, only=("time", "keep", "device", *grid.COLUMNS.values()))
