"""Where a job may run on a site, and how fast, given its GPU type and its partition."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from racktwin.twin.site.catalogue import built_in
from racktwin.twin.site.gpu_names import model_named
from racktwin.twin.site.layout import Layout, RackGroup


class Constraint(NamedTuple):
    """What a job asks for. Each text may be empty, or list alternatives with commas or bars."""

    gpu_type: str = ""
    partition: str = ""
    cpu_only: bool = False


class Match(NamedTuple):
    """A constraint on a site: for each node set whether it is allowed, and the job's speed there.

    `note` says what had to be assumed, as the end of a sentence about such jobs.
    """

    allowed: NDArray[np.bool_]
    speeds: NDArray[np.float64]
    note: str
    lacks_type: bool


def _alternatives(text: str) -> list[str]:
    return [name for name in map(str.strip, re.split(r"[,|]", text)) if name]


def groups_of_type(layout: Layout, gpu_type: str) -> list[RackGroup]:
    """Return the rack groups that a type means: by the cluster's own name, else by model, else by its first word."""
    groups = layout.gpu_groups
    if named := [group for group in groups if (group.spec.gres_type or "").lower() == gpu_type.lower()]:
        return named
    model = model_named(gpu_type, {group.model for group in groups})
    return [group for group in groups if group.model == model] or [
        group for group in groups if model_named(gpu_type, re.findall(r"[a-z]+\d\w*", group.model.lower())[:1])
    ]


def _on_other_gpus(layout: Layout, gpu_type: str, peaks: NDArray, rescale: bool) -> tuple[NDArray, str]:
    known = {**built_in().accelerators, **layout.site.accelerators}
    if rescale and (model := model_named(gpu_type, known)):
        speeds = peaks / known[model].tflops
        factors = " or ".join(dict.fromkeys(f"{1 / speed:.2f}" for speed in speeds[speeds > 0]))
        return (
            speeds,
            f"ran on {gpu_type}, which the site lacks: run times are rescaled by {factors}, as the peaks are",
        )
    return np.ones(len(peaks)), f"ran on {gpu_type}, which the site lacks: its GPUs are taken to need the recorded time"


def match(layout: Layout, asked: Constraint, as_recorded: bool = False) -> Match:
    """Return where and how fast a job runs. What the site does not have cannot bind it, and is noted."""
    sets, notes = [groups[0] for groups in layout.node_sets], list[str]()
    allowed, speeds = np.array([bool(one.server.gpus) != asked.cpu_only for one in sets]), np.ones(len(sets))
    peaks = np.array([1.0 if as_recorded else one.chip.tflops for one in sets])
    pools = {group.pool for name in _alternatives(asked.gpu_type) for group in groups_of_type(layout, name)}
    partitioned = np.array([bool({*_alternatives(asked.partition)} & {*one.spec.partitions}) for one in sets])
    if pools and not asked.cpu_only:
        allowed = np.array([one.pool in pools for one in sets])
    elif asked.gpu_type and not asked.cpu_only:
        speeds, note = _on_other_gpus(
            layout, asked.gpu_type, peaks, layout.site.scheduler.rescale_run_times and not as_recorded
        )
        notes.append(note)
    if (allowed & partitioned).any() or (asked.cpu_only and partitioned.any()):
        allowed = allowed & partitioned
    else:
        if asked.partition and any(one.spec.partitions for one in sets):
            notes.append(f"named the partition {asked.partition}, which has no such servers here: any may be used")
        if not (asked.gpu_type or asked.cpu_only):
            speeds = peaks / peaks[0]
            if (speeds[allowed] != 1).any():
                notes.append(f"named no GPU type: run times count as the {sets[0].model}'s, and are rescaled on others")
    return Match(allowed, speeds, "; and ".join(notes), bool(asked.gpu_type and not pools))
