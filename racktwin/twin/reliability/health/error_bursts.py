"""Bursts of errors in a world's GPUs: those that lead up to its failures, and harmless ones."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from racktwin.config import read_toml
from racktwin.jit.records import Floats, Record, parameter, state
from racktwin.twin.engine.reliability.server_failures import CandidateFailure, foresee
from racktwin.twin.physics.time_units import DAY_S
from racktwin.twin.twin import Twin

COUNTERS = (
    "ecc_corrected", "ecc_uncorrected", "remapped_correctable", "remapped_uncorrectable", "pcie_replays",
    "nvlink_errors", "throttled_s",
)  # fmt: skip
SHOWN = (*COUNTERS, "xids", "heat_k")
AHEAD, ACTIVE, OVER = range(3)


class ErrorBurst(Record):
    """A period in which one GPU shows errors."""

    server: int = parameter("index", "The GPU's server")
    gpu: int = parameter("index", "The GPU, among all of the site's")
    begin_s: float = parameter("s", "When its signs begin")
    end_s: float = parameter("s", "When they end, in a failure if it is fatal")
    xid: int = parameter("code", "The XID error that it reports")
    shows: Floats = parameter("1/day, K", "Its strength in each of `SHOWN`", len(SHOWN))
    warns: bool = parameter("flag", "Whether it gives any sign")
    fatal: bool = parameter("flag", "Whether it ends in a candidate failure")
    hazard: float = parameter("ratio", "That failure's `CandidateFailure.hazard`")
    repair_s: float = parameter("s", "How long its repair would take")

    status: int = state("code", "AHEAD, ACTIVE or OVER")


_SIGNATURES = read_toml(Path(__file__).with_name("signatures.toml"))
_LEAD_SPREAD, _STRENGTH_SPREAD, _COUNT_SPREAD = 0.8, 1.0, 0.7
"""Standard deviations of logarithms."""
_HARMLESS_DAYS, _MARGIN_S = 2.0, 30 * DAY_S


def _candidates(twin: Twin, until_s: float) -> NDArray:
    clock, faults, parts = twin.state.clock[0].copy(), twin.state.faults[0].copy(), []
    while faults["failure_s"] < until_s:
        parts.append(CandidateFailure.array(1024))
        foresee(clock, faults, twin.design.layout.gpu_servers, parts[-1])
    candidates = np.concatenate([CandidateFailure.array(0), *parts])
    return candidates[candidates["time_s"] < until_s]


def _bursts(twin: Twin, servers: NDArray, signatures: list[dict[str, float]], rng: np.random.Generator) -> NDArray:
    layout, bursts = twin.design.layout, ErrorBurst.array(len(servers))
    bursts["server"], bursts["xid"] = servers, [signature.get("xid", 0) for signature in signatures]
    bursts["gpu"] = (np.cumsum(layout.gpus_of) - layout.gpus_of)[servers] + rng.integers(layout.gpus_of[servers])
    shows = np.array([[signature.get(name, 0.0) for name in SHOWN] for signature in signatures]).reshape(-1, len(SHOWN))
    chance = rng.lognormal(0.0, _STRENGTH_SPREAD, (len(bursts), 1)) * rng.lognormal(0.0, _COUNT_SPREAD, shows.shape)
    chance[:, -1] **= 0.25
    bursts["shows"] = shows * chance
    return bursts


def draw_bursts(twin: Twin, rng: np.random.Generator) -> NDArray:
    """Return the bursts of a twin's first world, to the end of its inputs. They do not depend on any controller."""
    faults, layout, now_s = twin.site.faults, twin.design.layout, float(twin.now_s[0])
    until_s, causes = twin.inputs.duration_s + _MARGIN_S, list(faults.causes.items())
    candidates = _candidates(twin, until_s)
    candidates = candidates[np.array([cause.heat and cause.repair for _, cause in causes])[candidates["cause"]]]
    known = _SIGNATURES["failing"]
    fatal = _bursts(
        twin, candidates["server"], [known.get(causes[at][0], known["gpu"]) for at in candidates["cause"]], rng
    )
    for name in ("hazard", "repair_s"):
        fatal[name] = candidates[name]
    fatal["fatal"], fatal["end_s"] = True, candidates["time_s"]
    fatal["begin_s"] = fatal["end_s"] - 3600.0 * faults.warning_hours * rng.lognormal(0.0, _LEAD_SPREAD, len(fatal))
    fatal["warns"] = rng.random(len(fatal)) < faults.warning_share

    kinds, span_s = list(_SIGNATURES["harmless"].values()), until_s - now_s + _MARGIN_S
    count = rng.poisson(faults.harmless_per_1000_gpu_days / 1000.0 * layout.gpus * span_s / DAY_S)
    weights = np.array([kind["weight"] for kind in kinds])
    chosen = [kinds[at] for at in rng.choice(len(kinds), count, p=weights / weights.sum())]
    harmless = _bursts(twin, rng.choice(layout.servers, count, p=layout.gpus_of / layout.gpus), chosen, rng)
    harmless["begin_s"], harmless["warns"] = until_s - span_s * rng.random(count), True
    harmless["end_s"] = harmless["begin_s"] + DAY_S * _HARMLESS_DAYS * rng.lognormal(0.0, _LEAD_SPREAD, count)
    return np.concatenate([fatal, harmless])
