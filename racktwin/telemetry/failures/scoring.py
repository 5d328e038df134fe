"""How good a ranking of device-periods is: by row for precision and recall, and by device for alarms."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse, stats
from sklearn.metrics import precision_recall_curve, roc_auc_score

from racktwin.telemetry.failures.fleet import Rows
from racktwin.twin.physics.time_units import DAY_S

_RESAMPLES, _CURVE_POINTS = 200, 200
TOP_SHARE = 0.05


def share_interval(hits: int, count: int) -> list[float]:
    """Return Wilson's 95% interval."""
    return list(map(float, stats.binomtest(hits, count).proportion_ci(method="wilson"))) if count else [0.0, 1.0]


@dataclass(frozen=True, eq=False)
class Scored:
    """Scores of rows. A failure is found if its device alarms within the horizon before it; a false alarm is a device
    that alarms at any time, and has no failure still to come."""

    rows: Rows
    horizon_s: float
    scores: NDArray

    @cached_property
    def labels(self) -> NDArray:
        return self.rows.labels(self.horizon_s)

    @cached_property
    def peaks(self) -> tuple[NDArray, NDArray]:
        """Return the highest score within the horizon of each failure, and of each spell that ends in none."""
        scores, spell = pd.Series(self.scores), self.rows.spell
        failing, sound = self.labels == 1, np.isinf(self.rows.fails_s[spell])
        highest = [scores[some].groupby(spell[some]).max().to_numpy() for some in (failing, sound)]
        return highest[0], highest[1]

    def threshold(self, budget: float = 0.01, miss_cost: float | None = None) -> float:
        """Return the score above which to alarm: within a share of false alarms, or at the least cost."""
        failed, sound = (np.sort(peaks) for peaks in self.peaks)
        if miss_cost is None:
            return float(sound[-1 - int(budget * len(sound))]) if len(sound) else 0.0
        tried = np.unique(np.concatenate([[0.0], failed, sound]))
        cost = miss_cost * np.searchsorted(failed, tried, "right") - np.searchsorted(sound, tried, "right")
        return float(tried[len(tried) - 1 - np.argmin(cost[::-1])])

    def alarms(self, threshold: float) -> dict[str, Any]:
        """Return recall, false alarms and lead times, where a score above the threshold is an alarm."""
        failed, sound = self.peaks
        found, false = int((failed > threshold).sum()), int((sound > threshold).sum())
        warned = (self.labels == 1) & (self.scores > threshold)
        ahead_s = self.rows.fails_s[self.rows.spell[warned]] - self.rows.time_s[warned]
        lead_days = pd.Series(ahead_s / DAY_S).groupby(self.rows.spell[warned]).max()
        return {
            "failures": len(failed),
            "found": found,
            "recall": found / max(len(failed), 1),
            "recall_interval": share_interval(found, len(failed)),
            "false_alarms": false,
            "false_alarm_share": false / max(len(sound), 1),
            "false_alarm_interval": share_interval(false, len(sound)),
            "median_lead_days": float(lead_days.median()) if found else None,
            "lead_days": sorted(lead_days.round(3).tolist()),
        }

    def _precision_areas(self, resamples: int) -> NDArray:
        """Return the average precision, and then that of each resample of whole groups of devices."""
        known = np.flatnonzero(self.settled)
        failing, group, scores = self.labels[known] == 1, self.rows.groups[self.rows.device[known]], self.scores[known]
        steps = np.unique(scores[failing])
        step, rng, areas = len(steps) - np.searchsorted(steps, scores, "right"), np.random.default_rng(0), []
        shape = (len(steps) + 1, self.rows.groups.max() + 1)
        rows, failing_rows = (
            sparse.csr_array((one.astype(float), (step, group)), shape) for one in (failing | True, failing)
        )
        for at in range(resamples + 1):
            weight = rng.poisson(size=shape[1]) if at else np.ones(shape[1])
            hits, above = failing_rows @ weight, (rows @ weight).cumsum()
            areas.append(hits @ (hits.cumsum() / np.maximum(above, 1)) / max(hits.sum(), 1))
        return np.array(areas)

    @property
    def average_precision(self) -> float:
        return float(self._precision_areas(0)[0])

    def share_in_riskiest_hosts(self) -> float | None:
        """Return the share of failures whose host was among the riskiest 5%, on average over the horizon before them.

        A host is as risky as its worst device, and tied hosts share the places. Under 20 hosts there is no such share.
        """
        rows, failing, inside = self.rows, self.labels == 1, np.full(len(self.scores), np.nan)
        for now_s in np.unique(rows.time_s[failing]):
            period = slice(np.searchsorted(rows.time_s, now_s), np.searchsorted(rows.time_s, now_s, "right"))
            hosts, highest = rows.hosts[rows.device[period]], np.full(rows.hosts.max() + 1, -np.inf)
            np.maximum.at(highest, hosts, self.scores[period].astype(float))
            ranked, own = np.sort(-highest[highest > -np.inf]), -highest[hosts[failing[period]]]
            if (places := TOP_SHARE * len(ranked)) >= 1:
                above, through = np.searchsorted(ranked, own), np.searchsorted(ranked, own, "right")
                inside[period][failing[period]] = ((places - above) / (through - above)).clip(0.0, 1.0)
        by_failure = pd.Series(inside[failing]).groupby(rows.spell[failing]).mean()
        return float(by_failure.mean()) if by_failure.notna().mean() > 0.5 else None

    def ranking(self, budget: float = 0.01) -> dict[str, Any]:
        """Return figures that need no threshold from elsewhere. Those by row are over the settled rows."""
        known, areas = self.settled, self._precision_areas(_RESAMPLES)
        labels, scores, at_budget = self.labels[known], self.scores[known], self.alarms(self.threshold(budget))
        precision, recall, _ = precision_recall_curve(labels, scores, drop_intermediate=True)
        shown = np.unique(np.searchsorted(-recall[:-1], -np.linspace(0.0, 1.0, _CURVE_POINTS), "right") - 1)
        return {
            "pr_auc": float(areas[0]),
            "pr_auc_interval": np.quantile(areas, [0.025, 0.975]).tolist(),
            "roc_auc": float(roc_auc_score(labels, scores)),
            "chance": float(labels.mean()),
            "recall_at_budget": at_budget["recall"],
            "recall_at_budget_interval": at_budget["recall_interval"],
            "share_in_riskiest_hosts": self.share_in_riskiest_hosts(),
            "curve": {"recall": recall[shown].round(4).tolist(), "precision": precision[shown].round(5).tolist()},
        }

    @cached_property
    def settled(self) -> NDArray[np.bool_]:
        """Say which rows have a label, and a horizon that ends within the data, unless that leaves one class only.

        Every later row that has a label is a failure. To count those would reward whatever grows with the date.
        """
        known = ~np.isnan(self.labels)
        early = known & self.rows.followed(self.horizon_s)
        return early if len(np.unique(self.labels[early])) == 2 else known

    def calibration(self) -> list[dict[str, float]]:
        """Return the mean risk and the share that failed, in bands of risk that each span a factor of about three."""
        rows = pd.DataFrame({"risk": self.scores, "failed": self.labels}).astype(float)[self.settled]
        bands = rows.groupby(np.floor(2.0 * np.log10(rows["risk"].clip(1e-4, 0.999))))
        return bands.mean().assign(rows=bands.size()).to_dict("records")
