"""The catalogue of workloads: what a kind of work draws, and how it slows under a power cap."""

from functools import cache
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from racktwin.config import read_toml
from racktwin.twin.site.catalogue import DATA, Entry, NonNegative, Share

UTIL_SPREAD = 0.1
"""Standard deviation of `gpu_util` among jobs of one workload: that of H100 nodes in MLPerf Training 4.0."""
SENSITIVITY_SPREAD = 0.46
"""The same for the logarithm of `cap_sensitivity`: that of the heavy jobs of Zeus (NSDI 2023) at half power."""


class WorkloadEntry(Entry):
    """A kind of work."""

    kind: Literal["pretrain", "finetune", "inference"]
    """The kind of job that it is, unless a job says otherwise."""
    gpu_util: Share
    """Its mean draw without a cap, from idle to TDP. Its peaks reach TDP."""
    cap_slope: NonNegative
    """Speed lost for each share of power that a cap first takes away."""
    cap_knee: NonNegative
    """The further loss, which goes with the fourth power of that share."""
    network_share: Share
    """On several servers, the time that it waits for a fabric of full bandwidth."""
    all_to_all_share: Share
    """The part of that in which each GPU sends to all others. The rest goes round rings."""


@cache
def workloads() -> dict[str, WorkloadEntry]:
    """Return the workloads by name."""
    return {name: WorkloadEntry.model_validate(entry) for name, entry in read_toml(DATA / "workloads.toml").items()}


def figure_of(names: pd.Series, key: str) -> pd.Series:
    """Return a figure of each name's workload; it is missing where the name is none of the catalogue's."""
    return names.map({name: getattr(workload, key) for name, workload in workloads().items()})


def numbers_of(names: pd.Series, key: str) -> NDArray[np.float64]:
    """Return the same as floats."""
    places, distinct = pd.factorize(names, use_na_sentinel=False)
    return figure_of(pd.Series(distinct), key).to_numpy(dtype=float, na_value=np.nan)[places]
