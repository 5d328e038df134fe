"""Filling in what a trace says of its jobs only through the site: their GPUs' number, type and draw."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from racktwin.telemetry.calibration.job_energy import measured_jobs
from racktwin.telemetry.readers.result import Reading
from racktwin.telemetry.readers.slurm import expand_hosts
from racktwin.twin.job_table import constraints, numbers, texts
from racktwin.twin.site.catalogue import built_in
from racktwin.twin.site.constraints import match
from racktwin.twin.site.gpu_names import model_named
from racktwin.twin.site.layout import Layout
from racktwin.wording import counted

Noted = tuple[pd.DataFrame, list[str]]


def _with_gpus(jobs: pd.DataFrame, layouts: Sequence[Layout]) -> Noted:
    """Give the jobs of a trace that counts only nodes the GPUs of so many servers."""
    if "gpus" in jobs:
        return jobs, []
    each = layouts[0].groups[0].server.gpus
    return jobs.assign(gpus=jobs["nodes"] * each), [f"a node is taken to have {each} GPUs, as the site's servers do"]


def _with_types(jobs: pd.DataFrame, layouts: Sequence[Layout]) -> Noted:
    """Give jobs without a GPU type that of the first node that they ran on."""
    groups = [group for layout in layouts for group in layout.gpu_groups if group.spec.nodes]
    if "node_list" not in jobs or len({group.gpu_type for group in groups}) < 2:
        return jobs, []
    type_of = {host: group.gpu_type for group in groups for host in expand_hosts(group.spec.nodes or "")}
    types = texts(jobs, "gpu_type")
    # A MIG profile alone, such as 1g.10gb, names no GPU either.
    lists = texts(jobs, "node_list")[types.str.fullmatch(r"(\dg[._]\S*)?") & (jobs["gpus"] > 0)]
    found = lists.map({text: type_of.get(next(iter(expand_hosts(text)), "")) for text in lists.unique()}).dropna()
    types.loc[found.index] = found
    note = f"{counted(len(found), 'job takes its', 'jobs take their')} GPU type from the nodes"
    return jobs.assign(gpu_type=types), [note] * bool(len(found))


def _without_homeless_cpu_jobs(jobs: pd.DataFrame, layouts: Sequence[Layout]) -> Noted:
    """Leave out the jobs that used only the CPUs of GPU servers, which draw as idle hosts here."""
    places, asked = constraints(jobs)
    homeless = np.array([not any(match(layout, one).allowed.any() for layout in layouts) for one in asked])[places]
    note = f"skipped {homeless.sum():,}: uses no GPU, in a partition without CPU nodes"
    return (jobs[~homeless], [note]) if homeless.any() else (jobs, [])


def _with_draws(jobs: pd.DataFrame, layouts: Sequence[Layout]) -> Noted:
    """Turn each GPU's measured watts into its place between idle and TDP, for the type that it was measured on."""
    if np.isnan(watts := numbers(jobs, "mean_gpu_w")).all():
        return jobs, []
    (places, asked), layout, ends_w = constraints(jobs), layouts[0], []
    known = {**built_in().accelerators, **layout.site.accelerators}
    for one in asked:
        found = match(layout, one._replace(cpu_only=False))
        other = model_named(one.gpu_type, known) if found.lacks_type else None
        gpu = known[other] if other else layout.node_sets[found.allowed.argmax()][0].gpu
        ends_w.append((gpu.idle_w, gpu.tdp_w))
    idle_w, tdp_w = np.array(ends_w)[places].T
    util = pd.Series(((watts - idle_w) / (tdp_w - idle_w)).clip(0.0, 1.0), jobs.index)
    note = f"{counted(util.count(), 'job draws', 'jobs draw')} the measured power"
    return jobs.assign(gpu_util=util.fillna(jobs["gpu_util"]) if "gpu_util" in jobs else util), [note]


def on_hardware(jobs: pd.DataFrame, layouts: Sequence[Layout], telemetry: Sequence[Reading] = ()) -> Noted:
    """Return the jobs of a trace with all that the sites and their telemetry add, and notes of what that was."""
    jobs, notes = _with_gpus(jobs, layouts)
    for reading in telemetry:
        watts = measured_jobs(reading, jobs)["mean_gpu_w"].reindex(jobs.index)
        jobs = jobs.assign(mean_gpu_w=watts.fillna(jobs["mean_gpu_w"]) if "mean_gpu_w" in jobs else watts)
    for step in (_with_types, _without_homeless_cpu_jobs, _with_draws):
        jobs, more = step(jobs, layouts)
        notes += more
    return jobs, notes
