"""A site's meters, and its grid's carbon intensity and price, as steps in time."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from racktwin.errors import InputError
from racktwin.telemetry.accounts.steps import HOUR_US, Steps, Times, ends_of, micros, stamps, usual_step_us
from racktwin.telemetry.readers.result import Reading
from racktwin.wording import counted

RATES = ("facility_kw", "it_kw", "water_m3_per_h", "potable_water_m3_per_h", "reused_kw", "onsite_kw", "generator_kw")
"""The channels that an account adds up."""
_SPIKE, _MOST_NAMED = 5.0, 5


def _uncounted(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(length=pd.Series(pd.NaT, rows.index, "timedelta64[us]"))


@dataclass
class Meters:
    """Each input's `steps` and usual `step_s` by name, with what a reader has to be told about them."""

    zone: dt.tzinfo
    steps: dict[str, Steps] = field(default_factory=dict)
    step_s: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def _when(self, time_us: int) -> str:
        return f"{stamps(np.array([time_us]), self.zone)[0]:%Y-%m-%d %H:%M}"

    def _intervals(self, rows: pd.DataFrame, name: str, where: str) -> tuple[Times, Times, np.ndarray]:
        """Return one meter's starts, ends and values. A row with a `length` was counted over just that."""
        starts_us, counted = micros(rows["time"]), rows["length"].notna().to_numpy()
        if len(rows) < 2 and not counted.all():
            raise InputError(f"{where}: {name} has a single reading, which does not show for how long it holds.")
        ends_us = starts_us if counted.all() else ends_of(starts_us, self.zone)
        ends_us = np.where(counted, micros((rows["time"] + rows["length"]).fillna(rows["time"])), ends_us)
        ends_us = np.minimum(ends_us, np.append(starts_us[1:], ends_us[-1]))
        return starts_us, ends_us, rows[name].to_numpy(float)

    def _add(self, name: str, parts: list[tuple[Times, Times, np.ndarray]]) -> None:
        self.steps[name] = Steps.summed(parts)
        lengths_us = np.concatenate([ends_us - starts_us for starts_us, ends_us, _ in parts])
        step_us = usual_step_us(np.append(0, lengths_us.cumsum()))
        self.step_s[name] = step_us / 1e6
        if len(longer := lengths_us[lengths_us > 1.5 * step_us]):
            self.notes.append(
                f"{name} has {counted(len(longer), 'reading')} for longer than its usual step, up to "
                f"{longer.max() / HOUR_US:,.3g} h. Each is spread evenly over that time"
            )

    def _warn_of_devices(self, name: str, spans: Mapping[str, tuple[int, int]]) -> None:
        firsts, lasts = zip(*spans.values(), strict=True)
        slack_us = 2e6 * self.step_s[name]
        short = [
            f"{device} from {self._when(first)} to {self._when(last)}"
            for device, (first, last) in spans.items()
            if first > min(firsts) + slack_us or last < max(lasts) - slack_us
        ]
        self.notes.append(f"{name} is the sum of {len(spans):,} meters, and has a gap wherever one of them has")
        if short:
            self.warnings.append(
                f"{len(short):,} of the meters of {name} report for only a part of the time, and count as drawing "
                f"nothing outside it: {'; '.join(short[:_MOST_NAMED])}."
            )

    def _warn_of_spikes(self, name: str, parts: list[tuple[Times, Times, np.ndarray]]) -> None:
        for starts_us, _, values in parts:
            if values.max() > _SPIKE * (usual := np.quantile(values, 0.9, method="lower")) > 0:
                return self.warnings.append(
                    f"{name} reaches {values.max():,.0f} at {self._when(starts_us[values.argmax()])}, where it is "
                    f"seldom above {usual:,.0f}. That is counted. If it is a bad read, leave it out with --map keep=."
                )

    def add_telemetry(self, reading: Reading, metered: Mapping[str, list[pd.DataFrame]]) -> None:
        """Take the channels of `RATES`. `metered` is the map's record of those that were read as amounts."""
        frame = reading.frame if "device" in reading.frame else reading.frame.assign(device="")
        for name in (name for name in RATES if name in frame and frame[name].notna().any()):
            rows = frame.loc[frame[name].notna(), ["time", "device", name]]
            if (own := rows["device"] == "").any() and not own.all():
                self.notes.append(f"{name} is taken from the rows that name no device, and the others are not added")
                rows = rows[own]
            if name in metered:
                counted = pd.concat(metered[name]).rename(columns={"rate": name}).drop_duplicates(["time", name])
                rows = rows.merge(counted, "left", ["time", name])
            else:
                rows = _uncounted(rows)
            parts = {
                str(device): self._intervals(own, name, f"{reading.title}, {device}".removesuffix(", "))
                for device, own in rows.groupby("device", observed=True)
            }
            self._add(name, list(parts.values()))
            if name in RATES[:2]:
                self._warn_of_spikes(name, list(parts.values()))
            if len(parts) > 1:
                self._warn_of_devices(name, {device: (own[0][0], own[1][-1]) for device, own in parts.items()})

    def add_series(self, name: str, frame: pd.DataFrame, where: str) -> None:
        """Take the column of this name from a table of carbon intensities or prices."""
        rows = frame.dropna(subset=name)
        self._add(name, [self._intervals(_uncounted(rows), name, where)])
