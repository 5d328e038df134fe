"""The replicas and the site that serve a language model."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from racktwin.errors import ConfigError
from racktwin.twin.planning import stacks
from racktwin.twin.planning.building import Building
from racktwin.twin.planning.limits import enforce
from racktwin.twin.planning.precisions import BYTES
from racktwin.twin.planning.replica import Replica
from racktwin.twin.planning.serving import Serving
from racktwin.twin.planning.training import Sized
from racktwin.wording import counted

MOST_STAGES = 8
"""The servers that one pipeline may span (an assumption)."""
FITTED_TOKENS, FITTED_CAP_SHARE = 2000, 0.5
"""The longest mean prompt and answer, and the lowest cap over TDP, for which the stated errors hold."""


def _candidates(work: Serving, building: Building) -> list[Replica]:
    stack, each = stacks.shipped(work.stack_name), building.server.gpus
    own = work.model_dump(include={"compute_share", "bandwidth_share"}, exclude_none=True)
    stack = replace(stack, timing=replace(stack.timing, **own))
    shapes = [(width, 1) for width in range(1, each + 1) if each % width == 0]
    shapes += [(each, stages) for stages in range(2, MOST_STAGES + 1)]
    replicas = [Replica(work, building, stack, *shape, building.cap_w) for shape in shapes]
    if chosen := [replica for replica in replicas if work.gpus_per_replica in (None, replica.gpus)]:
        return chosen
    raise ConfigError(
        f"--gpus-per-replica {work.gpus_per_replica}: a replica is an even part of a server of {each} GPUs, or whole "
        f"servers. Choose from {', '.join(str(replica.gpus) for replica in replicas)}."
    )


def _cheapest(work: Serving, building: Building) -> Replica:
    replicas = _candidates(work, building)
    most = "" if work.gpus_per_replica else ", the most that a replica has"
    enforce([replicas[-1].memory(1.0)], f"This model does not fit {counted(replicas[-1].gpus, 'GPU')}{most}")
    fitting = [replica for replica in replicas if replica.memory(1.0).holds]
    if fast := [replica for replica in fitting if work.batch or not replica.exceeded(1e-6)]:
        return min(fast, key=lambda replica: replica.gpus * replica.needed())
    alone = min((replica.at(1e-6) for replica in fitting), key=lambda state: state.token_ms)
    limit = "memory bandwidth" if alone.token_ms > work.token_ms and alone.compute_share < 0.5 else "compute"
    raise ConfigError(
        f"No replica meets the latency target. The {limit} limit stops it: a request that is served alone takes "
        f"{alone.first_token_ms:,.0f} ms to its first token and {alone.token_ms:,.1f} ms for each further one. "
        "Allow more, or choose a lower --precision or a faster GPU."
    )


def _doubts(replica: Replica, batch: float) -> list[str]:
    """Return where a plan leaves what was measured, and what a given batch passes."""
    work, building, state = replica.work, replica.building, replica.at(batch)
    unlike = {
        "this GPU": building.server.accelerator not in stacks.measured_gpus(work.stack_name),
        f"prompts or answers over {FITTED_TOKENS:,} tokens": max(work.prompt_tokens, work.output_tokens)
        > FITTED_TOKENS,
        "a replica of several servers": replica.stages > 1,
        "serving without a KV cache": work.kv_cache == "off",
        "a cap below half of TDP": (replica.cap_w or math.inf) < FITTED_CAP_SHARE * building.accelerator.tdp_w,
        "shares of your own": bool(work.compute_share or work.bandwidth_share),
    }
    beyond = [name for name, applies in unlike.items() if applies]
    doubts = [f"The stated error was not measured for {'; '.join(beyond)}."] if beyond else []
    if not (memory := replica.memory(batch)).holds:
        doubts.append(
            f"At this batch a GPU's weights and cache take {memory.needed:,.0f} GB of the {memory.available:,.0f} that "
            "it has for them. Unless the model's cache is smaller than --layers, --kv-heads and --head-size imply, as "
            "with sliding windows, a server holds fewer requests."
        )
    for target, reached in (("token_ms", state.token_ms), ("first_token_ms", state.first_token_ms)):
        if target in work.model_fields_set and reached > (allowed := getattr(work, target)):
            doubts.append(f"This batch misses --{target.replace('_', '-')} {allowed:g}: it takes {reached:,.0f} ms.")
    return doubts


def _point(replica: Replica, batch: float) -> dict[str, Any]:
    state = replica.at(batch)
    return {
        "batch": batch,
        "tokens_per_s": state.rate * replica.work.output_tokens,
        "token_ms": state.token_ms,
        "gpu_w": state.gpu_w * replica.gpus,
    }


def size_serving(work: Serving, building: Building) -> Sized:
    """Return the fewest GPUs that carry the peak within the targets, and their site under the mean load."""
    gpu, each = building.accelerator, building.server.gpus
    if not gpu.memory_gb_per_s:
        raise ConfigError(f"Give the accelerator {building.server.accelerator!r} its memory_gb_per_s.")
    replica = _cheapest(work, building)
    replicas, largest = replica.needed(), work.batch or replica.batch_for(math.inf)
    gpus, saturated = replicas * replica.gpus, replica.at(largest)
    servers = math.ceil(gpus / each)
    spares = math.ceil(work.spare_share * servers)
    rate = work.rate or saturated.rate
    peak_rate = work.peak_rate or rate
    batch = replica.batch_for(peak_rate / replicas) if work.rate else largest
    peak, mean = replica.at(batch), replica.at(replica.batch_for(rate / replicas))
    power_share = (mean.gpu_w - gpu.idle_w) / (gpu.tdp_w - gpu.idle_w)
    keys = {
        "name": f"inference-{gpus}-{building.server.accelerator}",
        "description": (
            f"Planned to serve {work.model or f'{work.params / 1e9:,.4g} billion parameters'} "
            f"at {rate:,.4g} requests a second"
        ),
        "workload.held_gpus": gpus,
        "workload.it_load": round(power_share * gpus / ((servers + spares) * each), 6),
    }
    figures = {
        "estimate": "first-order" if work.stack_name == "roofline" else "fitted",
        "stack": work.stack_name,
        "error": stacks.error_of(work.stack_name, work.has_experts),
        "gpus": gpus,
        "replicas": replicas,
        "gpus_per_replica": replica.gpus,
        **{f"replica_{key}": value for key, value in _point(replica, largest).items()},
        "capped_speed": saturated.rate / replace(replica, cap_w=None).at(largest).rate,
        "by_batch": [_point(replica, size) for size in np.geomspace(1.0, max(largest, 2.0), 12).tolist()],
        "spare_servers": spares,
        "rate": rate,
        "peak_rate": peak_rate,
        "prompt_tokens": work.prompt_tokens,
        "output_tokens": work.output_tokens,
        "batch": batch,
        "batch_limited_by": "the given batch" if work.batch else replica.exceeded(largest * (1 + 1e-6) + 1e-9),
        "decoding_bound_by": "compute" if peak.compute_share >= 0.5 else "memory bandwidth",
        "first_token_ms": peak.first_token_ms,
        "token_ms": peak.token_ms,
        "weights_gb": work.params * BYTES[work.precision] / 1e9,
        "cache_gb_per_request": work.cache_bytes / 1e9,
        "output_tokens_per_s": rate * work.output_tokens,
    }
    # A given batch may be a measured one, of a model whose cache is smaller than its shape says. That only warns.
    memory = replica.memory(batch) if replica.memory(batch).holds else replica.memory(1.0)
    return Sized(building.site(servers + spares, keys), figures, [memory], _doubts(replica, largest))
