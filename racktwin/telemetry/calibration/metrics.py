"""How wrong the twin is on a channel, and whether that changed at some date."""

from typing import Any

import numpy as np
import pandas as pd

_LEAST_BLOCKS, _BLOCKS, _EDGE = 12, 48, 3
_LEAST_SHARE, _LEAST_K, _LEAST_SPREADS = 0.03, 1.0, 3.0


def figures(measured: pd.Series, predicted: pd.Series) -> dict[str, Any]:
    """Return MAE and RMSE in the channel's unit, and CV(RMSE) and bias as shares of its mean (ASHRAE Guideline 14).

    A positive bias is a twin that says too much.
    """
    errors = (predicted - measured).dropna()
    if errors.empty:
        return {"rows": 0, **dict.fromkeys(("mean", "mae", "rmse", "cv_rmse", "bias"))}
    mean, rmse = float(measured[errors.index].mean()), float(np.sqrt((errors**2).mean()))
    shares = {"cv_rmse": rmse, "bias": float(errors.mean())}
    return {"rows": len(errors), "mean": mean, "mae": float(errors.abs().mean()), "rmse": rmse} | {
        name: value / abs(mean) if mean else None for name, value in shares.items()
    }


def drift(name: str, times: pd.Series, measured: pd.Series, predicted: pd.Series) -> dict[str, Any] | None:
    """Return when the measurements began to leave the twin, and by how much, or None if they did not.

    Daily means of the error are fitted with one step, or one ramp from some day on. It counts as drift if it is large
    against both the channel and the error's own scatter about that fit.
    """
    errors = pd.Series((measured - predicted).to_numpy(), pd.DatetimeIndex(times)).dropna()
    if len(errors) < _LEAST_BLOCKS:
        return None
    span = errors.index.max() - errors.index.min()
    days = max(span.days // 1000, 1)
    length = (
        pd.Timedelta(days=days)
        if span.days >= _LEAST_BLOCKS
        else max((span / _BLOCKS).ceil("s"), pd.Timedelta(seconds=1))
    )
    blocks = errors.groupby(errors.index.floor(length)).mean()
    if len(blocks) < _LEAST_BLOCKS:
        return None
    at, values = ((blocks.index - blocks.index[0]) / length).to_numpy(), blocks.to_numpy() - blocks.mean()
    onsets = np.arange(_EDGE, len(at) - _EDGE + 1)
    after = at - at[onsets, None]
    shapes = np.vstack([after >= 0, np.maximum(after + 1, 0.0) / (after[:, -1:] + 1)])
    shapes -= shapes.mean(axis=1, keepdims=True)
    sizes = shapes @ values / (shapes**2).sum(axis=1)
    left = np.sqrt(((values - sizes[:, None] * shapes) ** 2).mean(axis=1))
    best, mean = int(left.argmin()), abs(float(measured.mean()))
    if abs(sizes[best]) < max(
        _LEAST_K if name.endswith("_c") else _LEAST_SHARE * mean, _LEAST_SPREADS * left[best], 1e-9
    ):
        return None
    return {
        "channel": name,
        "since": blocks.index[onsets[best % len(onsets)]].isoformat(),
        "shape": "step" if best < len(onsets) else "ramp",
        "change": float(sizes[best]),
        "share": float(sizes[best]) / mean if mean else None,
    }
