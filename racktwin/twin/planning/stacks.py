"""Serving software: the figures that are fitted to its measurements, and how far they are off."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from racktwin.config import read_toml

FIT_FILE = Path(__file__).with_name("stacks.toml")


@dataclass(frozen=True)
class Timing:
    """How long a pass over a model takes. The defaults are a plain roofline."""

    compute_share: float = 0.5
    """Of the dense peak."""
    bandwidth_share: float = 0.7
    """Of the memory bandwidth, up to an H100's."""
    bandwidth_exponent: float = 0.0
    """Faster memory reaches a smaller share: the H100's bandwidth over its own, to this power."""
    cache_factor: float = 1.0
    """The time to read a byte of the KV cache, over that for a byte of weights."""
    layer_s: float = 0.0
    """What each layer takes besides: launches, norms and other small kernels."""
    fp8_layer_s: float = 0.0
    """Further, to scale activations to 8 bits."""
    expert_layer_s: float = 0.0
    """Further, to route tokens to experts."""
    all_reduce_s: float = 5e-6
    """The wait for each of a layer's two all-reduces, for each doubling of the GPUs."""
    request_s: float = 0.0
    """The host's scheduling and sampling, for each request in the batch."""
    expert_bandwidth_share: float = 1.0
    """The rate at which experts' weights are read, over that of dense ones."""
    routing_exponent: float = 1.0
    """Tokens favour the same experts: so many tokens touch as many as this power of them would at random."""
    expert_traffic_factor: float = 1.0
    """The bytes that GPUs exchange for a token, over those of a dense model."""


@dataclass(frozen=True)
class Draw:
    """What a busy GPU draws above its idle power. Shares are of the way from idle to TDP."""

    base_share: float
    expert_base_share: float
    """The same under a mixture of experts."""
    pj_per_byte: float
    """For what it reads from memory."""
    fp8_share: float
    """Further, while it scales activations to 8 bits."""
    computing_share: float
    """What computing at the dense peak would add."""
    highest_share: float
    """Of TDP: the most that it draws on average."""


@dataclass(frozen=True)
class Stack:
    timing: Timing
    draw: Draw


@cache
def _fits() -> dict[str, Any]:
    return read_toml(FIT_FILE)


def shipped(name: str) -> Stack:
    """Return a stack by name. All draw as vLLM does, the only one whose GPU power was measured throughout."""
    return Stack(Timing(**_fits()[name]["timing"]), Draw(**_fits()["draw"]))


def error_of(name: str, experts: bool) -> dict[str, Any]:
    """Return a stack's mean errors on models that were left out of its fit, and what those models were."""
    errors = _fits()[name]["error"]
    return {"gpu_w_share": None} | errors.get("experts" if experts else "dense", errors.get("all"))


def measured_gpus(name: str) -> list[str]:
    return _fits()[name]["gpus"]
