"""What measured GPUs wasted: idle hours and their energy, heat and throttling."""

from typing import Any

import pandas as pd

from racktwin.storage import to_records

IDLE_UTIL, HOT_MARGIN_K = 0.02, 5.0
_SLOWDOWNS = 0x08 | 0x20 | 0x40 | 0x80
"""NVML's reasons for a hardware, thermal or power-brake slowdown. An ordinary power cap is none."""
_LISTED = 10


def waste(frame: pd.DataFrame, throttle_c: float, idle_w: float, site_gpus: int) -> dict[str, Any] | None:
    """Return totals and the worst GPUs. A row stands for its GPU's usual step, so a gap counts for nothing.

    Rows that name no device are means over the site's GPUs.
    """
    names = [name for name in ("gpu_util", "gpu_w", "gpu_c", "throttle_reasons", "throttled_s") if name in frame]
    if not names:
        return None
    rows = frame.loc[frame[names].notna().any(axis=1)].reindex(
        columns=["time", "device", "gpu_util", "gpu_w", "gpu_c", "throttle_reasons", "throttled_s"]
    )
    named = rows["device"].notna() & (rows["device"] != "")
    rows = rows[named] if named.any() else rows.assign(device="")
    by_device = rows.groupby("device", sort=False)
    hours = by_device["time"].diff().dt.total_seconds().groupby(rows["device"]).transform("median").fillna(0.0) / 3600.0
    idle = (rows["gpu_util"] <= IDLE_UTIL).astype(float)
    if not named.any() and "it_kw" in frame:
        hours, idle = hours * site_gpus, (1.0 - rows["gpu_util"]).fillna(0.0)
        rows = rows.assign(gpu_w=idle_w)
    slowed = (rows["throttle_reasons"].fillna(0).clip(0, 2**53).astype("int64") & _SLOWDOWNS > 0) * hours
    counted = rows["throttled_s"].dropna().groupby(rows["device"]).diff().reindex(rows.index).fillna(0.0) / 3600.0
    each = pd.DataFrame({
        "gpu_hours": hours,
        "idle_gpu_hours": idle * hours,
        "idle_kwh": idle * hours * rows["gpu_w"].fillna(idle_w) / 1000.0,
        "hot_gpu_hours": (rows["gpu_c"] >= throttle_c - HOT_MARGIN_K) * hours,
        "throttled_gpu_hours": counted.where(counted > slowed, slowed),
    }).groupby(rows["device"]).sum()  # fmt: skip
    each["max_gpu_c"] = by_device["gpu_c"].max()
    known = {
        "idle": "gpu_util" in names,
        "hot": "gpu_c" in names,
        "throttled": any("throttle" in name for name in names),
    }

    def worst(column: str) -> list[dict[str, Any]]:
        return to_records(each[(each[column] > 0) & (each.index != "")].nlargest(_LISTED, column).reset_index())

    totals = {
        name: float(each[name].sum()) if known.get(name.partition("_")[0], True) else None for name in each.columns[:-1]
    }
    lists = {f"{what}_gpus": worst(f"{what}_gpu_hours") for what in known}
    return totals | {"hot_from_c": throttle_c - HOT_MARGIN_K} | lists
