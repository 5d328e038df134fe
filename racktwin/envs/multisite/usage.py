"""Jobs end before their time limits. This learns by how much."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from racktwin.envs.multisite.schedule import LONG_S, QUANTILES

REMEMBERED = 5000
"""The latest jobs that are learned from."""
_FEWEST, _LEAST_SHARE = 20, 0.05


def _quantiles(past: NDArray, otherwise: NDArray) -> NDArray[np.float64]:
    if len(past) < _FEWEST:
        return otherwise
    gpus, seconds, shares = past.T
    # Large jobs carry the carbon, but no single one decides.
    weights = np.minimum(gpus * seconds, np.sort(gpus * seconds)[-_FEWEST])
    middles = (np.arange(QUANTILES) + 0.5) / QUANTILES
    return np.quantile(shares.clip(_LEAST_SHARE, 1.0), middles, weights=weights, method="inverted_cdf")


def used_shares(past: ArrayLike) -> NDArray[np.float64]:
    """Return equally likely shares of its limit that a job runs for: a row for limits under `LONG_S`, and for longer.

    Each row of `past` has a job's GPUs, its limit in seconds, and the share of that which it used. Without a past,
    a job runs for all of its limit.
    """
    jobs = np.array(past, float).reshape(-1, 3)
    long = jobs[:, 1] >= LONG_S
    return np.array([_quantiles(jobs[own], np.ones(QUANTILES)) for own in (~long, long)])
