"""Replicas and power for serving a language model, by a roofline of compute and memory bandwidth.

It is a first-order estimate: steady continuous batching at mean token counts, with prompts served first.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from racktwin.config import Strict
from racktwin.errors import ConfigError, suggest
from racktwin.twin.planning.building import Building
from racktwin.twin.planning.limits import Limit, enforce
from racktwin.twin.planning.precisions import BYTES, peak_flop_per_s
from racktwin.twin.planning.training import Count, Sized
from racktwin.twin.site.catalogue import NonNegative, Positive, Share

Whole = Annotated[int, Field(ge=1, le=100_000)]
Tokens = Annotated[float, Field(ge=1, le=1e8)]
Reached = Annotated[float, Field(ge=0.01, le=1)]

MODELS: dict[str, dict[str, Any]] = {
    "llama3-8b": {"params": 8.03e9, "layers": 32, "kv_heads": 8},
    "llama3-70b": {"params": 70.6e9, "layers": 80, "kv_heads": 8},
    "llama3-405b": {"params": 405e9, "layers": 126, "kv_heads": 8},
    "mixtral-8x7b": {"params": 46.7e9, "active_params": 12.9e9, "layers": 32, "kv_heads": 8},
}
# Assumptions: the memory that weights and cache may take, the wait for one all-reduce, the servers that one
# pipeline may span, and how far from idle to TDP a GPU draws while it computes or streams its memory.
MEMORY_SHARE, ALL_REDUCE_S, MOST_STAGES, COMPUTING_POWER, STREAMING_POWER = 0.9, 15e-6, 8, 0.92, 0.55


class Serving(Strict):
    """A model, its requests and their latency target."""

    model: str | None = None
    params: Count
    active_params: Count | None = None
    layers: Whole
    kv_heads: Whole = 8
    head_size: Whole = 128
    precision: Literal["bf16", "fp16", "fp8", "int8", "fp4", "int4"] = "bf16"
    kv_cache: Literal["bf16", "fp16", "fp8", "int8", "off"] = "bf16"
    max_batch: Whole = 256
    rate: Annotated[float, Field(ge=1e-6, le=1e9)]
    """Mean requests a second."""
    peak_rate: Positive | None = None
    prompt_tokens: Tokens = 1000
    output_tokens: Tokens = 200
    context_tokens: Tokens | None = None
    """Mean context of a generated token; by default the prompt and half of the output."""
    prompt_cv: NonNegative = 1
    """Standard deviation of the prompts' length over its mean."""
    first_token_ms: Positive = 1000
    token_ms: Positive = 50
    compute_share: Reached = 0.5
    bandwidth_share: Reached = 0.7
    spare_share: Share = 0.1

    @model_validator(mode="before")
    @classmethod
    def _of_model(cls, given: Any) -> Any:
        if (name := given.get("model")) and name.lower() not in MODELS:
            raise ValueError(f"there is no model {name!r}. {suggest(name, MODELS)} Or give --params.")
        given = (MODELS[name.lower()] if name else {}) | given
        if "params" not in given:
            raise ValueError(f"give --params, or a --model: {', '.join(MODELS)}.")
        if "layers" not in given and isinstance(given["params"], int | float) and 0 < given["params"] < math.inf:
            # Depth goes with about the cube root of size; this passes near the three Llama models.
            given["layers"] = max(round(72 * (given["params"] / 70e9) ** (1 / 3)), 1)
        return given

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if (self.active_params or 0) > self.params or (self.peak_rate or math.inf) < self.rate:
            raise ValueError("active_params cannot exceed params, nor rate exceed peak_rate.")
        return self

    @property
    def context(self) -> float:
        return self.context_tokens or self.prompt_tokens + self.output_tokens / 2

    @property
    def cache_bytes(self) -> float:
        """Return the keys and values that one request holds while it generates."""
        return 2 * self.layers * self.kv_heads * self.head_size * BYTES.get(self.kv_cache, 0.0) * self.context


@dataclass(frozen=True)
class Replica:
    """One copy of the model: `width` GPUs of a server share each layer, and `stages` servers form a pipeline.

    A `batch` is the requests that one stage decodes together, and a `rate` is for one stage too.
    """

    work: Serving
    building: Building
    width: int
    stages: int

    @property
    def gpus(self) -> int:
        return self.width * self.stages

    def _pass_s(self, tokens: float, cache_bytes: float) -> tuple[float, float]:
        """Return the time of a pass over the model, and the share of it that computing alone would take."""
        work, gpu = self.work, self.building.accelerator
        active = work.active_params or work.params
        read = work.params * (1.0 - (1.0 - active / work.params) ** max(tokens, 1.0))
        compute_s = 2.0 * active * tokens / (work.compute_share * peak_flop_per_s(gpu, work.precision))
        memory_s = (read * BYTES[work.precision] + cache_bytes) / (
            work.bandwidth_share * 1e9 * (gpu.memory_gb_per_s or 0)
        )
        seconds = max(compute_s, memory_s) / self.width + 2 * work.layers * ALL_REDUCE_S * (self.width > 1)
        return seconds, compute_s / self.width / seconds

    def at(self, batch: float) -> dict[str, float]:
        """Return the steady state in which so many requests generate on average, by Little's law."""
        work, running = self.work, max(batch, 1.0)
        prefill_s, prefill_compute = self._pass_s(work.prompt_tokens, 0.0)
        step_s, step_compute = self._pass_s(
            running * (work.context if work.kv_cache == "off" else 1), running * work.cache_bytes
        )
        rate = batch / (work.output_tokens * step_s + running * prefill_s)
        prefilling, decoding = rate * prefill_s, rate * work.output_tokens * step_s / running
        # Prompts queue for one another as in M/G/1. Without batching they wait for whole requests.
        busy, service_s = (
            (prefilling, prefill_s) if work.max_batch > 1 else (batch, prefill_s + work.output_tokens * step_s)
        )
        wait_s = busy * service_s * (1.0 + work.prompt_cv**2) / 2.0 / max(1.0 - busy, 1e-12)
        extra = COMPUTING_POWER - STREAMING_POWER
        return {
            "rate": rate,
            "first_token_ms": 1e3 * (wait_s + prefill_s + decoding * step_s / 2),
            "token_ms": 1e3 * step_s / (1.0 - prefilling * (work.max_batch > 1)),
            "compute_share": step_compute,
            "memory_gb": (work.params * BYTES[work.precision] + self.stages * running * work.cache_bytes)
            / 1e9
            / self.gpus,
            "power": prefilling * (STREAMING_POWER + extra * prefill_compute)
            + decoding * (STREAMING_POWER + extra * step_compute),
        }

    def memory(self, batch: float) -> Limit:
        room_gb = MEMORY_SHARE * self.building.accelerator.memory_gb
        remedy = "Choose a lower --precision, or a GPU with more memory."
        return Limit("memory", "a GPU's weights and cache", self.at(batch)["memory_gb"], room_gb, "GB", remedy)

    def exceeded(self, batch: float) -> str | None:
        """Return what keeps the batch from being this large, if anything."""
        state, work = self.at(batch), self.work
        over = {
            "memory": not self.memory(batch).holds,
            "time for each token": state["token_ms"] > work.token_ms,
            "time to the first token": state["first_token_ms"] > work.first_token_ms,
            "largest batch": batch > work.max_batch,
        }
        return next((name for name in over if over[name]), None)

    def batch_for(self, rate: float) -> float:
        """Return the batch that carries a rate, or the largest that the targets allow."""
        low, high = 0.0, float(self.work.max_batch)
        for _ in range(60):
            middle = (low + high) / 2
            low, high = (low, middle) if self.exceeded(middle) or self.at(middle)["rate"] > rate else (middle, high)
        return low

    def needed(self) -> int:
        rate = self.stages * self.at(self.batch_for(math.inf))["rate"]
        return math.ceil((self.work.peak_rate or self.work.rate) / rate)


def _cheapest(work: Serving, building: Building) -> Replica:
    each = building.server.gpus
    shapes = [(width, 1) for width in range(1, each + 1) if each % width == 0]
    shapes += [(each, stages) for stages in range(2, MOST_STAGES + 1)]
    replicas = [Replica(work, building, *shape) for shape in shapes]
    enforce(
        [replicas[-1].memory(1.0)], f"This model does not fit {replicas[-1].gpus} GPUs, the most that a replica has"
    )
    fitting = [replica for replica in replicas if replica.memory(1.0).holds]
    if fast := [replica for replica in fitting if not replica.exceeded(1e-6)]:
        return min(fast, key=lambda replica: replica.gpus * replica.needed())
    alone = min((replica.at(1e-6) for replica in fitting), key=lambda state: state["token_ms"])
    slow_token = alone["token_ms"] > work.token_ms
    limit = "memory bandwidth" if slow_token and alone["compute_share"] < 0.5 else "compute"
    raise ConfigError(
        f"No replica meets the latency target. The {limit} limit stops it: a request that is served alone takes "
        f"{alone['first_token_ms']:,.0f} ms to its first token and {alone['token_ms']:,.1f} ms for each further one. "
        "Allow more, or choose a lower --precision or a faster GPU."
    )


def size_serving(work: Serving, building: Building) -> Sized:
    """Return the fewest GPUs that carry the peak within the targets, and their site under the mean load."""
    if not building.accelerator.memory_gb_per_s:
        raise ConfigError(f"Give the accelerator {building.server.accelerator!r} its memory_gb_per_s.")
    if "scheduler.gpu_cap_w" in building.settings:
        raise ConfigError("The roofline knows no power caps. Lower --compute-share to what a capped GPU reaches.")
    replica, each = _cheapest(work, building), building.server.gpus
    replicas, largest = replica.needed(), replica.batch_for(math.inf)
    servers = math.ceil(replicas * replica.gpus / each)
    spares, stages = math.ceil(work.spare_share * servers), replicas * replica.stages
    batch = replica.batch_for((work.peak_rate or work.rate) / stages)
    peak, mean = replica.at(batch), replica.at(replica.batch_for(work.rate / stages))
    keys = {
        "name": f"inference-{replicas * replica.gpus}-{building.server.accelerator}",
        "description": (
            f"Planned to serve {work.model or f'{work.params / 1e9:,.4g} billion parameters'} "
            f"at {work.rate:,.4g} requests a second"
        ),
        "workload.held_gpus": replicas * replica.gpus,
        "workload.it_load": round(mean["power"] * replicas * replica.gpus / ((servers + spares) * each), 6),
    }
    figures = {
        "estimate": "first-order",
        "gpus": replicas * replica.gpus,
        "replicas": replicas,
        "gpus_per_replica": replica.gpus,
        "spare_servers": spares,
        "rate": work.rate,
        "peak_rate": work.peak_rate or work.rate,
        "prompt_tokens": work.prompt_tokens,
        "output_tokens": work.output_tokens,
        "batch": batch * replica.stages,
        "batch_limited_by": replica.exceeded(largest * (1 + 1e-6) + 1e-9),
        "decoding_bound_by": "compute" if peak["compute_share"] >= 0.5 else "memory bandwidth",
        "first_token_ms": peak["first_token_ms"],
        "token_ms": peak["token_ms"],
        "weights_gb": work.params * BYTES[work.precision] / 1e9,
        "cache_gb_per_request": work.cache_bytes / 1e9,
        "output_tokens_per_s": work.rate * work.output_tokens,
    }
    return Sized(building.site(servers + spares, keys), figures, [replica.memory(batch)])
