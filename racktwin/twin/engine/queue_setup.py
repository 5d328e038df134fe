"""Filling the scheduler's tables: where each job may run, and which jobs share a queue."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from racktwin.twin import codes
from racktwin.twin.engine.state.jobs import Access
from racktwin.twin.physics.time_units import DAY_S
from racktwin.twin.site.constraints import match
from racktwin.twin.site.layout import Layout
from racktwin.twin.site.sizing import Fields

if TYPE_CHECKING:
    from racktwin.twin.inputs import Inputs

QUEUE_WINDOW = 2048
"""Jobs that a single queue in order of arrival holds. Later ones wait in the trace, which changes no start."""
WIDE_QUEUE_WINDOW = 1 << 18
"""The same where a later job may go first: with several queues, priorities or limits."""
INBOX = 256


class QueueSetup(NamedTuple):
    """`World.access`, the fields of `sched`, `node_set` and `queues`, and the sizes of the scheduler's arrays."""

    access: NDArray
    parameters: dict[str, Fields | list[Fields]]
    sizes: dict[str, int]


def batch_servers(layout: Layout, inputs: "Inputs") -> list[int]:
    """Return the servers of each pool that the peak of inference leaves to jobs."""
    sizes = [sum(group.spec.servers for group in groups) for groups in layout.pools]
    serving = int(np.ceil(inputs.outside["inference_gpus"].max() / layout.groups[0].server.gpus - 1e-9))
    return [max(sizes[0] - serving, 0), *sizes[1:]]


def _queues_of_sets(allowed: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Number the node sets so that those which any job may choose between have the same queue."""
    labels = np.arange(allowed.shape[1])
    for sets in allowed[allowed.any(axis=1)]:
        labels[np.isin(labels, labels[sets])] = labels[sets].min()
    labels[~allowed.any(axis=0)] = labels[allowed.any(axis=0).argmax()]
    return np.unique(labels, return_inverse=True)[1]


def _access(layout: Layout, inputs: "Inputs") -> tuple[NDArray, NDArray[np.intp]]:
    matches = [match(layout, constraint, inputs.as_recorded) for constraint in inputs._constraints[1]]
    allowed, speeds = np.array([one.allowed for one in matches]), np.array([one.speeds for one in matches])
    pools = np.array([groups[0].pool for groups in layout.node_sets])
    sizes = np.array([sum(group.spec.servers for group in groups) for groups in layout.node_sets])
    in_pool, queues = (allowed * sizes) @ (pools[:, None] == pools), _queues_of_sets(allowed)
    access = Access.array(allowed.shape)
    access["allowed"], access["queue"] = allowed, queues[allowed.argmax(axis=1), None]
    access["speed"] = (in_pool > 0) * speeds
    access["servers"] = np.minimum(in_pool, np.array(batch_servers(layout, inputs))[pools])
    return access, queues


def _rules(layout: Layout, inputs: "Inputs") -> Fields:
    scheduler, priority = layout.site.scheduler, layout.site.scheduler.priority
    weights = {f"{name}_weight": getattr(priority, name) for name in ("age", "size", "fair_share", "recorded")}
    limits = {
        "user_jobs": scheduler.max_jobs_per_user,
        "user_milli_gpus": scheduler.max_gpus_per_user and scheduler.max_gpus_per_user * codes.MILLI_PER_GPU,
        "user_cores": scheduler.max_cpus_per_user,
    }
    return {
        **weights,
        **{name: limit or np.inf for name, limit in limits.items()},
        "as_recorded": inputs.as_recorded,
        "topology_aware": scheduler.topology_aware,
        "limited": any(limits.values()) and not (inputs.as_recorded or inputs.posted),
        "prioritised": any(weights.values()) and not (inputs.as_recorded or inputs.posted),
        "max_age_s": priority.max_age_days * DAY_S,
        "usage_decay_s": priority.half_life_days * DAY_S / np.log(2.0),
        "arrivals": 0 if inputs.posted else len(inputs.jobs),
        "backfill_depth": scheduler.backfill_depth,
    }


def _most_running(layout: Layout, inputs: "Inputs") -> tuple[int, int]:
    """Return the most runs and allocations that there can be at once."""
    milli_gpus, cores = inputs.trace["milli_gpus"], inputs.trace["cores"]
    fractions = milli_gpus[(milli_gpus < codes.MILLI_PER_GPU) & (cores == 0)]
    jobs_per_gpu = (codes.MILLI_PER_GPU + 1) // int(fractions.min(initial=codes.MILLI_PER_GPU))
    allocations = layout.gpus + min(len(fractions), layout.gpus * jobs_per_gpu) + min(layout.cores, int(cores.sum()))
    return max(len(cores) if inputs.as_recorded else min(allocations, len(cores)), 1), allocations


def set_up_queues(layout: Layout, inputs: "Inputs") -> QueueSetup:
    """Work out the scheduler's tables for a site and its jobs. Each buffer holds the worst case."""
    (access, queues), rules = _access(layout, inputs), _rules(layout, inputs)
    (runs, allocations), trace = _most_running(layout, inputs), inputs.trace
    overtaking = queues.max() > 0 or rules["limited"] or rules["prioritised"] or inputs.as_recorded
    window = (WIDE_QUEUE_WINDOW if overtaking else QUEUE_WINDOW) + layout.site.scheduler.backfill_depth
    inbox = inputs.most_at_once + INBOX if inputs.posted else 0
    jobs = np.bincount(access["queue"][trace["constraint"], 0], minlength=queues.max() + 1) if overtaking else [window]
    # A look-ahead queues recent jobs a second time.
    rings = [1 << (min(window, 2 * int(own)) + runs + inputs.most_at_once + inbox).bit_length() for own in jobs]
    node_sets = [
        {"first": own[0].first, "end": own[-1].first + own[-1].spec.servers, "pool": own[0].pool, "queue": queue}
        for own, queue in zip(layout.node_sets, queues, strict=True)
    ]
    parameters: dict[str, Fields | list[Fields]] = {
        "sched": rules | {"queue_window": window},
        "node_set": node_sets,
        "queues": [{"first": sum(rings[:q]), "mask": length - 1} for q, length in enumerate(rings)],
    }
    tracked = rules["limited"] or (rules["prioritised"] and rules["fair_share_weight"])
    sizes = {
        "node_sets": len(node_sets),
        "queues": len(rings),
        "users": int(trace["user"].max(initial=-1)) + 1 if tracked else 0,
        "inbox": inbox,
        "queue": sum(rings),
        "runs": runs,
        "run_words": -(-runs // 64),
        "allocations": allocations,
        "completions": runs + 1,
    }
    return QueueSetup(access, parameters, sizes)
