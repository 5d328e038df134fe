"""One input of a run: the files that hold it, or the synthetic region that stands in for them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from racktwin.errors import InputError
from racktwin.telemetry.readers.result import MOST_UNREADABLE, Reading
from racktwin.telemetry.readers.sacct import merge_records
from racktwin.telemetry.scenarios import synthetic
from racktwin.telemetry.scenarios.align import hours_before, on_grid, repeated_each_year
from racktwin.telemetry.scenarios.remote import read_input
from racktwin.telemetry.scenarios.schema import Files
from racktwin.twin.inputs import Origin
from racktwin.wording import counted

GENERATORS = {"weather": synthetic.weather, "carbon": synthetic.carbon, "price": synthetic.price}
_SAME_SHARE = 0.01
"""Two files' values are the same, but for rounding, within this share of the series' mean."""


@dataclass
class Source:
    """Readings of one kind; with none, the synthetic `region`."""

    kind: str
    readings: list[Reading]
    region: str = synthetic.DEFAULT_REGION

    @classmethod
    def open(cls, kind: str, files: Files, folder: Path, **remote: Any) -> "Source":
        """Read the files of a scenario's entry. `remote` is for `read_input`."""
        if len(files.file) == 1 and files.file[0].partition(":")[0] == "synthetic":
            region = files.file[0].partition(":")[2] or synthetic.DEFAULT_REGION
            synthetic.region(region)
            return cls(kind, [], region)
        source = cls(kind, [read_input(name, kind, files, folder, **remote) for name in files.file])
        for quality in ("currency", "carbon_basis", "relative", "typical_year"):
            values = {str(getattr(reading, quality)) for reading in source.readings}
            if len(values) > 1:
                raise InputError(
                    f"{source.name}: these files differ in {quality} ({', '.join(sorted(values))}), "
                    "so they cannot be joined."
                )
        return source

    @property
    def name(self) -> str:
        return ", ".join(reading.path.name for reading in self.readings) or f"synthetic:{self.region}"

    @cached_property
    def frame(self) -> pd.DataFrame:
        """Return the files' rows together, in time order."""
        frames = [reading.frame for reading in self.readings]
        if self.kind != "jobs":
            return self._one_series(frames)
        if len(frames) == 1:
            return frames[0]
        if all(reading.format.startswith("sacct") and (reading.frame["id"] != "").all() for reading in self.readings):
            merged = merge_records(pd.concat(frames, ignore_index=True))
            return merged.sort_values("submit", kind="stable", ignore_index=True)
        # Exports of two months both hold a job that spans them, and the later one has more of it.
        size = "gpus" if all("gpus" in frame for frame in frames) else "nodes"
        if not all(size in frame for frame in frames):
            raise InputError(f"{self.name}: some of these files count GPUs and others nodes, so they cannot be joined.")
        same = ["submit", size, "id" if all("id" in frame for frame in frames) else "duration_s"]
        joined = pd.concat([frame.assign(repeat=frame.groupby(same).cumcount()) for frame in frames], ignore_index=True)
        kept = joined.sort_values("duration_s", kind="stable").drop_duplicates([*same, "repeat"], keep="last")
        return kept.sort_index().sort_values("submit", kind="stable", ignore_index=True).drop(columns="repeat")

    def _one_series(self, frames: list[pd.DataFrame]) -> pd.DataFrame:
        """Join files of one series. They may overlap, but a file with other values over the same time is another."""
        rows = pd.concat(frames, ignore_index=True)
        if len(frames) == 1:
            return rows
        by_time = rows.groupby("time")
        low, high = by_time.min(), by_time.max()
        differing = low.index[(high - low > _SAME_SHARE * rows.drop(columns="time").abs().mean()).any(axis="columns")]
        if len(differing) > max(MOST_UNREADABLE * min(map(len, frames)), 1):
            raise InputError(
                f"{self.name}: these files give different {self.kind} for {len(differing):,} of the same times, the "
                f"first at {differing[0]:%Y-%m-%d %H:%M} UTC. Give one of them, or cut away the overlap."
            )
        if len(differing):
            self.readings[0].notes.append(
                f"the files differ at {counted(len(differing), 'time')}, where the first is taken"
            )
        return by_time.first().reset_index()

    @property
    def span(self) -> tuple[pd.Timestamp, pd.Timestamp] | None:
        """Return the dates that the files cover, or None if they suit any."""
        if not self.readings or self.readings[0].typical_year or self.readings[0].relative:
            return None
        frame = self.frame
        if self.kind == "jobs":
            ends = frame["submit"] + pd.to_timedelta(frame["duration_s"].clip(upper=1e9), unit="s")
            return frame["submit"].iloc[0], ends.max()
        step = frame["time"].diff().median() if len(frame) > 1 else pd.Timedelta(hours=1)
        return frame["time"].iloc[0], frame["time"].iloc[-1] + step

    @property
    def account(self) -> list[str]:
        twice = sum(len(reading.frame) for reading in self.readings) - len(self.frame) if self.readings else 0
        lines = list(dict.fromkeys(line for reading in self.readings for line in (reading.format, *reading.account())))
        return lines + [f"left out {counted(twice, 'row')} that another file has too"] * bool(twice)

    def past(self, start: pd.Timestamp, seed: int) -> pd.DataFrame:
        """Return hourly means of the year before a run, as far as the files have them."""
        first = start - pd.Timedelta(days=365)
        if self.readings and not self.span:
            return pd.DataFrame()
        frame = self.frame if self.readings else GENERATORS[self.kind](first, start, seed, self.region)
        return hours_before(frame, start)

    def on_grid(
        self, start: pd.Timestamp, run_s: float, cell_s: float, seed: int
    ) -> tuple[dict[str, NDArray[np.float64]], Origin]:
        """Return each of a series' columns on the run's grid."""
        end = start + pd.Timedelta(seconds=run_s)
        frame = self.frame if self.readings else GENERATORS[self.kind](start, end, seed, self.region)
        if self.readings and self.readings[0].typical_year:
            frame = repeated_each_year(frame, start, end)
        elif self.readings and self.readings[0].relative:
            frame = frame.assign(time=start + (frame["time"] - pd.Timestamp(0, tz="UTC")))
        if self.kind == "weather" and frame["wet_bulb_c"].isna().all():
            raise InputError(
                f"{self.name}: it has no humidity, which towers need. To assume one, add --map humidity=60."
            )
        series, notes = {}, self.account
        for column in frame.columns.drop("time"):
            series[column], filled = on_grid(
                frame, column, start, run_s, cell_s, smooth=self.kind == "weather", where=self.name
            )
            notes += filled
        return series, Origin(self.name, not self.readings, tuple(dict.fromkeys(notes)))
