"""Checkpoints and failure hazards."""

import math

from racktwin.jit import formula


@formula
def checkpoint_write_s(pause_s: float, s_per_gpu: float, gpus: float) -> float:
    """Return the time to write a checkpoint: a fixed pause, and each GPU's state through the shared storage."""
    return max(pause_s, 1e-3) + s_per_gpu * gpus


@formula
def young_interval_s(checkpoint_s: float, mtbf_s: float) -> float:
    """Return the first-order best computing time between checkpoints (Young, CACM 1974)."""
    return math.sqrt(2.0 * checkpoint_s * mtbf_s)


@formula
def daly_interval_s(checkpoint_s: float, mtbf_s: float) -> float:
    """Return the higher-order best computing time between checkpoints (Daly, FGCS 2006)."""
    if checkpoint_s >= 2.0 * mtbf_s:
        return mtbf_s
    ratio = checkpoint_s / (2.0 * mtbf_s)
    return young_interval_s(checkpoint_s, mtbf_s) * (1.0 + math.sqrt(ratio) / 3.0 + ratio / 9.0) - checkpoint_s


def expected_goodput(interval_s: float, checkpoint_s: float, restart_s: float, mtbf_s: float) -> float:
    """Return the share of time that yields work which is kept, under exponential failures (Daly, FGCS 2006)."""
    cycles = (interval_s + checkpoint_s) / mtbf_s
    return interval_s / mtbf_s * math.exp(-restart_s / mtbf_s - cycles) / -math.expm1(-cycles)


@formula
def heat_hazard_factor(chip_c: float, reference_c: float, doubling_k: float) -> float:
    """Return how much faster a chip fails at `chip_c`: Arrhenius's law, as a doubling per `doubling_k`."""
    return 2.0 ** ((chip_c - reference_c) / doubling_k)
