"""Which devices and times telemetry covers. It takes the rows a window at a time, and keeps little."""

from typing import Any

import numpy as np
import pandas as pd

_GAP_STEPS, _LONGEST_KEPT = 2.5, 5


class Coverage:
    """A gap is a silence of a device that is far longer than its usual step."""

    def __init__(self) -> None:
        self.rows, self.gaps, self.gap_s, self.readings = 0, 0, 0.0, dict[str, int]()
        self._last, self._steps_s = pd.Series(dtype=float), pd.Series(dtype=float)
        self._longest: list[dict[str, Any]] = []

    def add(self, frame: pd.DataFrame) -> None:
        """Take rows that are in order, and later than those before."""
        if frame.empty:
            return
        self.rows += len(frame)
        for name, count in frame.drop(columns=["time", "device"], errors="ignore").count().items():
            self.readings[name] = self.readings.get(name, 0) + count
        codes, devices = pd.factorize(frame["device"] if "device" in frame else np.full(len(frame), "", object))
        seconds = pd.Series(frame["time"].astype("int64").to_numpy() / 1e6)
        groups = seconds.groupby(codes)
        since_s = groups.diff().fillna(seconds - self._last.reindex(devices).to_numpy()[codes])
        steps_s = since_s.groupby(codes).median().set_axis(devices)
        self._steps_s = pd.concat([steps_s, self._steps_s]).groupby(level=0).min()
        self._last = groups.last().set_axis(devices).combine_first(self._last)
        usual_s = self._steps_s.reindex(devices).to_numpy()[codes]
        silent_s = (since_s - usual_s)[since_s > _GAP_STEPS * usual_s]
        self.gaps, self.gap_s = self.gaps + len(silent_s), self.gap_s + float(silent_s.sum())
        found = [
            {"device": str(devices[codes[at]]), "end": frame["time"].iloc[at].isoformat(), "hours": length_s / 3600.0}
            for at, length_s in silent_s.nlargest(_LONGEST_KEPT).items()
        ]
        self._longest = sorted(self._longest + found, key=lambda gap: -gap["hours"])[:_LONGEST_KEPT]

    def summary(self) -> dict[str, Any]:
        step_s = self._steps_s.median()
        return {
            "devices": int((self._last.index != "").sum()),
            "step_s": None if pd.isna(step_s) else float(step_s),
            "gaps": {"count": self.gaps, "device_hours": self.gap_s / 3600.0, "longest": self._longest},
        }
