"""Making a site as large as the one that was measured, and its GPUs and servers like that one's."""

import math

import numpy as np
import pandas as pd

from racktwin.telemetry.calibration.observations import Observations
from racktwin.telemetry.calibration.parameters import Draft
from racktwin.telemetry.calibration.predictions import heat_per_it
from racktwin.twin import Site, measured_drive
from racktwin.twin.codes import MAX_GPUS
from racktwin.twin.site.catalogue import BY_SIZE
from racktwin.twin.site.layout import Layout
from racktwin.twin.site.schema import MAX_SERVERS
from racktwin.twin.site.topology import resizable_network

_PEAK_SHARE, _PLANT_MARGIN = 0.9, 1.15
_RATINGS = {
    "network": ("storage_kw",),
    "power": ("ups_kw", "pdu_kw", "transformer_kw", "generator_kw", "utility_kw"),
    "cooling.cold_loop": ("capacity_kw", "chiller_kw", "tower_kw"),
    "cooling.warm_loop": ("capacity_kw", "chiller_kw", "tower_kw"),
}
_HALL_RATINGS = ("air_m3", "envelope_w_per_k", "crah_kw", "crah_unit_m3_per_s", "crah_m3_per_s", "cdu_kw")


def measured_gpus(observations: Observations) -> int:
    """Return the most named GPUs that were in service at once, so that a replaced one does not count twice."""
    rows = observations.gpus[observations.gpus["device"] != ""]
    spans = rows.groupby("device", observed=True)["time"].agg(["min", "max"])
    ends = (spans["max"] + pd.Timedelta(seconds=observations.step_s)).sort_values()
    ended = ends.searchsorted(spans["min"].sort_values(), side="right")
    return int((np.arange(1, len(spans) + 1) - ended).max(initial=0))


def size_ratio(site: Site, observations: Observations) -> float | None:
    """Return the measured site's size over this one's: by peak load, or else by its count of GPUs."""
    if observations.load in ("it_kw", "heat_kw", "liquid_kw"):
        peak_kw = float(observations.site[observations.load].quantile(0.999))
        peak_kw /= heat_per_it(site, "liquid_kw") if observations.load == "liquid_kw" else 1.0
        return peak_kw / (_PEAK_SHARE * measured_drive.it_kw_by_load(site, np.ones(1)).item()) or None
    return measured_gpus(observations) / Layout(site).gpus or None


def scaled(site: Site, observations: Observations) -> tuple[Site, list[str]]:
    """Return the site with more or fewer servers, and every stated rating in proportion."""
    if observations.load == "it_kw" and observations.gpus["device"].nunique() >= 8:
        # With GPUs by name beside the IT power, their count is the better measure, unless only a few are watched.
        by_count = observations.gpus["device"].nunique() / Layout(site).gpus
        ratio = size_ratio(site, observations)
        ratio = by_count if ratio and by_count > 0.7 * ratio else ratio
    else:
        ratio = size_ratio(site, observations)
    if ratio is None:
        return site, []
    draft, before = Draft(site), sum(racks.servers for racks in site.racks)
    draft.table["network"] = resizable_network(site)
    ratio = min(ratio, MAX_SERVERS / (before + len(site.racks)))
    for racks in draft.table["racks"]:
        racks["servers"] = max(math.ceil(racks["servers"] * ratio - 1e-6), 1)
    after = sum(racks["servers"] for racks in draft.table["racks"])
    keys = [f"{section}.{name}" for section, names in _RATINGS.items() for name in names]
    keys += [f"halls.{at}.{name}" for at in range(len(site.halls)) for name in _HALL_RATINGS]
    for key in keys:
        draft[key] = draft[key] and draft[key] * after / before
    draft["workload.training_gpus"] = draft["workload.training_gpus"] and max(
        int(draft["workload.training_gpus"] * after / before), 1
    )
    if observations.load == "heat_kw":
        draft["cooling.cold_loop.capacity_kw"] = _PLANT_MARGIN * float(observations.site["heat_kw"].quantile(0.999))
    return draft.site(), [f"scaled from {before:,} to {after:,} servers, to suit the measured load"] * (after != before)


def with_measured_gpus(site: Site, observations: Observations) -> tuple[Site, list[str]]:
    """Return the site with the TDP that its GPUs show, if they were worked hard and drew something else."""
    rows, draft = observations.gpus, Draft(site)
    if "gpu_w" not in rows or rows["gpu_w"].isna().all():
        return site, []
    peak_w, tdp_w = (
        float(rows["gpu_w"].max() if len(rows) < 2000 else rows["gpu_w"].quantile(0.9995)),
        draft["gpu.tdp_w"],
    )
    worked = (rows["gpu_util"] > 0.9).any() if "gpu_util" in rows else peak_w > 3 * rows["gpu_w"].min()
    if peak_w <= 1.1 * tdp_w and not (worked and peak_w < 0.75 * tdp_w):
        return site, []
    ratio = 5.0 * math.ceil(1.02 * peak_w / 5.0) / tdp_w
    for key in ("tdp_w", "idle_w", "min_cap_w", "cap_stall_w"):
        draft[f"gpu.{key}"] *= ratio
    for key in ("air_k_per_w", "liquid_k_per_w"):
        draft[f"gpu.{key}"] /= ratio
    draft["scheduler.gpu_cap_w"] = draft["scheduler.gpu_cap_w"] and ratio * draft["scheduler.gpu_cap_w"]
    draft["server.nameplate_kw"] += max(ratio - 1.0, 0.0) * draft["server.gpus"] * tdp_w / 1000.0
    note = (
        f"the GPUs peak near {peak_w:,.0f} W, so they are not the site file's {tdp_w:,.0f} W part; "
        f"their TDP is taken as {ratio * tdp_w:,.0f} W, and their speed is not known"
    )
    return draft.site(), [note]


def with_measured_servers(site: Site, observations: Observations) -> tuple[Site, list[str]]:
    """Return the site with as many GPUs in a server as the metered ones have, if it has no server of that size."""
    sizes, groups = observations.nodes.groupby("device")["gpus"].first(), Layout(site).gpu_groups
    known = any(group.spec.nodes or group.server.gpus in sizes.to_numpy() for group in groups)
    # One reading beside the server's may be the sum or the mean of its GPUs.
    if sizes.empty or known or not 1 < (gpus := int(sizes.mode().max())) <= MAX_GPUS:
        return site, []
    draft, before = Draft(site), groups[0].server.gpus
    draft["server.gpus"], draft.table["network"] = gpus, resizable_network(site)
    for key in BY_SIZE:
        draft[f"server.{key}"] *= gpus / before
    for racks in draft.table["racks"]:
        if racks["server"] == groups[0].spec.server:
            racks["servers"] = math.ceil(racks["servers"] * before / gpus)
            racks["per_rack"] = max(min(racks["per_rack"], racks["per_rack"] * before // gpus), 1)
    note = f"the metered servers have {gpus} GPUs and not {before}, so the site's GPUs are put in servers of that size"
    return draft.site(), [note]
