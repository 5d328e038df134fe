"""The throughput, latency and power of one copy of a language model, under continuous batching."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from racktwin.twin.physics.chip import workload_draw_w, workload_speed
from racktwin.twin.planning.building import Building
from racktwin.twin.planning.collectives import ring_bytes
from racktwin.twin.planning.limits import Limit
from racktwin.twin.planning.precisions import BYTES, peak_flop_per_s
from racktwin.twin.planning.serving import Serving
from racktwin.twin.planning.stacks import Stack
from racktwin.twin.planning.transformer import hidden_size
from racktwin.twin.site.workloads import workloads

MEMORY_SHARE = 0.9
"""What weights and cache may take, as by default in vLLM."""
H100_GB_PER_S = 3350.0


class Pass(NamedTuple):
    """One pass over the model."""

    seconds: float
    gpu_j: float
    """The energy of each GPU."""
    computing_s: float


class Steady(NamedTuple):
    """A replica's steady state. Times and power are means."""

    rate: float
    """Requests a second."""
    first_token_ms: float
    token_ms: float
    gpu_w: float
    """Of each GPU."""
    compute_share: float
    """The share of a decoding step that its computing alone would take."""


@dataclass(frozen=True)
class Replica:
    """One copy of the model: `width` GPUs of a server share each layer, and `stages` servers form a pipeline.

    A `batch` is the requests in the replica. A pipeline splits them evenly among its stages.
    """

    work: Serving
    building: Building
    stack: Stack
    width: int
    stages: int = 1
    cap_w: float | None = None

    @property
    def gpus(self) -> int:
        return self.width * self.stages

    def _under_cap(self, demand_w: float) -> tuple[float, float]:
        """Return the speed and the draw of a pass that would draw so much without a cap."""
        if self.cap_w is None:
            return 1.0, demand_w
        curve, peak_w = workloads()["llm-inference-saturated"], demand_w / self.stack.draw.highest_share
        speed = workload_speed(self.cap_w, peak_w, curve.cap_slope, curve.cap_knee, 1.0)
        return speed, workload_draw_w(self.cap_w, demand_w, peak_w)

    def one_pass(self, decoding: float, prompts: float = 0.0) -> Pass:
        """Return a pass that gives a token to each of `decoding` requests, and reads so many new prompts with them."""
        work, gpu, timing, draw = self.work, self.building.accelerator, self.stack.timing, self.stack.draw
        experts, hidden = work.has_experts, hidden_size(work.active, work.layers)
        uncached = decoding * work.context * (work.kv_cache == "off")
        tokens = max(decoding, uncached) + prompts * work.prompt_tokens

        # A token of a prompt attends to half of it on average.
        attended = prompts * work.prompt_tokens**2 / 2 + uncached * work.context / 2
        flop = 2.0 * work.active * tokens + 4.0 * work.layers * hidden * attended
        at_peak_s = flop / self.width / peak_flop_per_s(gpu, work.precision)
        computing_s = at_peak_s / timing.compute_share

        touched = 1.0 - (1.0 - work.active / work.params) ** (max(tokens, 1.0) ** timing.routing_exponent)
        weight_bytes = touched * work.params * BYTES[work.precision] / self.width
        # GPUs beyond the count of key-value heads read copies of them.
        cache_bytes = decoding * work.cache_bytes / min(self.width, work.kv_heads)
        gb_per_s = gpu.memory_gb_per_s or 0.0
        gb_per_s *= timing.bandwidth_share * min(H100_GB_PER_S / gb_per_s, 1.0) ** timing.bandwidth_exponent
        weights_s = weight_bytes / 1e9 / gb_per_s / (timing.expert_bandwidth_share if experts else 1.0)
        cache_s = timing.cache_factor * cache_bytes / 1e9 / gb_per_s

        sent = ring_bytes(2.0 * hidden * tokens, self.width) * (timing.expert_traffic_factor if experts else 1.0)
        exchange_s = timing.all_reduce_s * math.log2(self.width) + sent / 1e9 / gpu.bus_gb_per_s
        scaling_s = timing.fp8_layer_s * (BYTES[work.precision] == 1)
        layer_s = timing.layer_s + timing.expert_layer_s * experts + scaling_s
        overhead_s = work.layers * (layer_s + 2.0 * exchange_s) + decoding * timing.request_s
        seconds = max(computing_s, weights_s) + cache_s + overhead_s

        share = draw.expert_base_share if experts else draw.base_share
        share += (draw.computing_share * at_peak_s + draw.fp8_share * work.layers * scaling_s) / seconds
        demand_w = gpu.idle_w + (gpu.tdp_w - gpu.idle_w) * share
        demand_w += 1e-12 * draw.pj_per_byte * (weight_bytes + cache_bytes) / seconds
        speed, drawn_w = self._under_cap(min(demand_w, draw.highest_share * gpu.tdp_w))
        return Pass(seconds / speed, drawn_w * seconds / speed, computing_s / speed)

    def at(self, batch: float) -> Steady:
        """Return the steady state with so many requests in the replica on average, by Little's law.

        Prompts arrive at random, and join the next pass of the requests that are decoding (chunked prefill).
        """
        work, idle_w = self.work, self.building.accelerator.idle_w
        running = max(batch / self.stages, 1.0)
        arrivals = running / work.output_tokens
        prompts = arrivals / -math.expm1(-arrivals)  # In a pass that has any.
        step, mixed = self.one_pass(running), self.one_pass(running, prompts)
        prompt_s, prompt_j = (mixed.seconds - step.seconds) / prompts, (mixed.gpu_j - step.gpu_j) / prompts

        request_s = work.output_tokens * step.seconds + running * prompt_s
        rate, busy = batch / request_s, min(batch / self.stages, 1.0)
        request_j = work.output_tokens * step.gpu_j + running * prompt_j
        prefilling, batching = busy * running * prompt_s / request_s, work.max_batch > 1
        spread = 1.0 + work.prompt_cv**2
        if batching:
            # A prompt waits out half of the pass under way, and shares its own with all that arrived in that pass.
            # Long passes catch more arrivals: this is the gated M/G/1 queue.
            free = max(1.0 - prefilling, 1e-12)
            under_way_s = (busy * step.seconds + prefilling * prompt_s * spread / (1.0 + prefilling)) / free
            wait_s = under_way_s * (0.5 + prefilling)
        else:
            load = busy * (not work.batch)
            wait_s = load * request_s * spread / 2.0 / max(1.0 - load, 1e-12)
        return Steady(
            rate=rate,
            first_token_ms=1e3 * (wait_s + prompt_s + step.seconds),
            token_ms=1e3 * step.seconds / (1.0 - prefilling * batching),
            gpu_w=busy * request_j / request_s + (1.0 - busy) * idle_w,
            compute_share=step.computing_s / step.seconds,
        )

    def memory(self, batch: float) -> Limit:
        work = self.work
        needed_gb = (work.params * BYTES[work.precision] + max(batch, 1.0) * work.cache_bytes) / 1e9 / self.gpus
        room_gb = MEMORY_SHARE * self.building.accelerator.memory_gb
        remedy = "Choose a lower --precision, or a GPU with more memory."
        remedy = "Raise --gpus-per-replica, or choose a lower --precision." if work.gpus_per_replica else remedy
        return Limit("memory", "a GPU's weights and cache", needed_gb, room_gb, "GB", remedy)

    def exceeded(self, batch: float) -> str | None:
        """Return what keeps the batch from being this large, if anything."""
        state, work = self.at(batch), self.work
        over = {
            "memory": not self.memory(batch).holds,
            "time for each token": state.token_ms > work.token_ms,
            "time to the first token": state.first_token_ms > work.first_token_ms,
            "largest batch": batch > self.stages * work.max_batch,
        }
        return next((name for name in over if over[name]), None)

    def batch_for(self, rate: float) -> float:
        """Return the batch that carries a rate, or the largest that is allowed: the given one, or by the targets."""
        low, high = 0.0, self.work.batch or float(self.stages * self.work.max_batch)
        for _ in range(60):
            middle = (low + high) / 2
            too_large = self.at(middle).rate > rate or (not self.work.batch and self.exceeded(middle))
            low, high = (low, middle) if too_large else (middle, high)
        return low

    def needed(self) -> int:
        """Return how many such replicas carry the peak."""
        peak_rate = self.work.peak_rate or self.work.rate
        return math.ceil(peak_rate / self.at(self.batch_for(math.inf)).rate) if peak_rate else 1
