"""Jobs end before their time limits: by how much, and which booked GPUs will therefore likely be free."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from racktwin.envs.multisite.scoring import STARTS

_QUANTILES = (np.arange(8) + 0.5) / 8
_FEWEST, _LEAST_SHARE = 20, 0.05
_BLOCKING = 5.0
"""Chosen on Philly jobs with the grids of 2022, where a wait of two to five times the price did about equally well."""


def used_shares(past: ArrayLike) -> NDArray[np.float64]:
    """Return equally likely shares of its booked time that a job runs for. Without a past, it runs for all of it.

    Each row of `past` has a booking's GPU-seconds and the share of them that its job used.
    """
    booked, shares = np.array(past, float).reshape(-1, 2).T
    if len(booked) < _FEWEST:
        return np.ones(1)
    # Large jobs carry the carbon, but no single one decides.
    weights = np.minimum(booked, np.sort(booked)[-_FEWEST])
    found = np.quantile(shares.clip(_LEAST_SHARE, 1.0), _QUANTILES, weights=weights, method="inverted_cdf")
    return found if found[0] < 1.0 else np.ones(1)


class Usage:
    """GPUs by pool and hour: `spare` are booked but likely free by then, and waiting jobs likely hold `later`."""

    def __init__(self, pools: int, hour: int, shares: NDArray[np.float64]) -> None:
        self.shares, self._hours_s, self.waiting = shares, 3600.0 * (hour + np.arange(STARTS)), 0
        self.spare, self.later = np.zeros((2, pools, STARTS))

    @property
    def wait_factor(self) -> float:
        """Return how much dearer a wait is here than in the env, whose placer may overbook.

        A waiting job holds GPUs behind other jobs' limits, and keeps long jobs out of the gaps that they leave.
        """
        return 1.0 + _BLOCKING * (1.0 - float(self.shares.mean()))

    def add(self, pool: int, spans: ArrayLike, now_s: float) -> None:
        """Count in spans, each a start, an end and GPUs; those with negative GPUs are counted out."""
        start_s, end_s, gpus = np.array(spans, float).reshape(-1, 3).T[:, :, None]
        ends_s = start_s + (end_s - start_s) * self.shares
        lasting = (ends_s[:, :, None] > self._hours_s).sum(axis=1)
        # A job that has outlived every share runs to its limit.
        chance = np.where(lasting[:, :1] > 0, lasting / np.maximum(lasting[:, :1], 1), 1.0)
        held, waits = gpus * ((self._hours_s >= start_s) & (self._hours_s < end_s)), start_s > now_s
        self.spare[pool] += (held * (1.0 - chance)).sum(axis=0)
        self.later[pool] += (held * chance * waits).sum(axis=0)
        self.waiting = max(self.waiting + int((np.sign(gpus) * waits).sum()), 0)
