"""What the flexibility task observes and sets beyond dispatch. Each stands before the dispatch task's own."""

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from racktwin.envs.dispatch.spaces import NO_LIMIT_SHARE
from racktwin.envs.task import Variable, record_of
from racktwin.jit import jit_entry
from racktwin.jit.records import Array, Records
from racktwin.telemetry.forecasting.rolling import forecast_table
from racktwin.twin import Inputs, Tariff, Twin
from racktwin.twin.engine.state.billing import Billing
from racktwin.twin.engine.state.inputs import Clock

AHEAD_H, PRICE_UNIT = 24, 50.0
"""A price is seen as the inverse hyperbolic sine of its ratio to that unit, so that a spike stays in range."""
NOTICE_H, LONGEST_REQUEST_H = 1.0, 8.0
NO_PEAK_SHARE = 1.5
"""The value of the action `peak_share` at which the battery holds no peak."""

OBSERVATIONS = (
    Variable("battery_share", 0, 1),
    Variable("load_share", 0.2, 0.9),
    Variable("usual_share", 0.2, 0.9),
    Variable("month_peak_share", 0, 1),
    Variable("month_left_share", 0, 1),
    Variable("demand_per_kw_month", 0, 30),
    Variable("request_share", 0, NO_LIMIT_SHARE),
    Variable("request_in_h", 0, NOTICE_H),
    Variable("request_left_h", 0, LONGEST_REQUEST_H),
    Variable("hour_left_share", 0, 1),
    Variable("usual_price_asinh", -1, 3),
    Variable("price_asinh", -1, 3),
    *(Variable(f"price_{hour}h_asinh", -1, 3) for hour in range(1, AHEAD_H + 1)),
)
ACTIONS = (Variable("battery", -1, 1), Variable("peak_share", 0, NO_PEAK_SHARE))
_OBSERVED = record_of(OBSERVATIONS)


class GridView:
    """What a controller may know of prices and requests, worked out once for each cell or hour of some inputs."""

    def __init__(self, inputs: Inputs, nameplate_kw: float) -> None:
        self.inputs, cells, cell_h = inputs, inputs._billing_cells, inputs.cell_s / 3600.0
        price, limit_kw = inputs.outside["price_per_mwh"], inputs.outside["limit_kw"]
        prices = _seen(np.column_stack([cells["usual_per_mwh"], price + cells["coincident_per_mwh"]]))
        # Where prices hold for whole hours, the present one is all that the next hour's forecast needs.
        by_hour = np.arange(len(price)) * cell_h + 1e-9
        hourly = np.allclose(price, price[np.searchsorted(by_hour, np.floor(by_hour))])
        table = forecast_table(inputs, "price_per_mwh", PRICE_UNIT)
        published = inputs.tariff is not None and inputs.tariff.day_ahead_hour is not None
        self._ahead = np.ascontiguousarray(
            _seen(table[1:, :AHEAD_H] if hourly and not published else table[:, 1 : AHEAD_H + 1])
        )

        notice = int(NOTICE_H / cell_h + 1e-9)
        wait = sliding_window_view(np.pad(limit_kw, (0, notice), mode="edge"), notice + 1).argmin(axis=1)
        begins = np.minimum(np.arange(len(limit_kw)) + wait, len(limit_kw) - 1)
        changes = np.append(np.flatnonzero(limit_kw[1:] != limit_kw[:-1]) + 1, len(limit_kw))
        left_h = (changes[np.searchsorted(changes, begins, "right")] - begins) * cell_h
        left_h = np.where(np.isfinite(limit_kw[begins]), np.minimum(left_h, LONGEST_REQUEST_H), 0.0)
        requests = (np.minimum(limit_kw[begins] / nameplate_kw, NO_LIMIT_SHARE), wait * cell_h, left_h)

        local = (inputs.tariff or Tariff()).local(inputs.start + pd.to_timedelta(by_hour, unit="h"))
        month_left = 1.0 - (local.day - 1 + local.hour / 24.0) / local.days_in_month
        self._by_cell = np.column_stack([month_left, prices, *requests])
        self._months, self._nameplate_kw = cells["month"].copy(), nameplate_kw

    def read(self, twin: Twin) -> NDArray[np.float64]:
        """Return a row of `OBSERVATIONS` in their own units for each world."""
        out, w = np.empty((twin.worlds, len(OBSERVATIONS))), twin.state
        _read(w.clock, w.billing, w.meter, self._months, self._by_cell, self._ahead, self._nameplate_kw, out)
        return out


@jit_entry
def _read(
    clocks: Records[Clock],
    billings: Records[Billing],
    meters: Array,
    months: Array,
    by_cell: Array,
    ahead: Array,
    nameplate_kw: float,
    out: Array,
) -> None:
    for world in range(len(clocks)):
        billing, meter, row = billings[world], meters[world, 0], out[world].view(_OBSERVED)[0]
        now_s, per_w = clocks[world].now_s + 1e-6, 0.001 / nameplate_kw
        cell = min(int(now_s // clocks[world].cell_s), len(by_cell) - 1)
        hour = min(int(now_s // 3600.0), len(ahead) - 1)
        row.battery_share = meter.bess_share
        row.load_share = (meter.grid_kwh + meter.bess_kwh) * 3600.0 / (meter.seconds * nameplate_kw)
        row.usual_share, row.demand_per_kw_month = billing.usual_w * per_w, 1000.0 * billing.demand_per_w
        row.month_peak_share = billing.peak_w * per_w if billing.month == months[cell] else 0.0
        row.month_left_share, row.usual_price_asinh, row.price_asinh = by_cell[cell, :3]
        row.request_share, row.request_in_h, row.request_left_h = by_cell[cell, 3:]
        row.hour_left_share = 1.0 - now_s % 3600.0 / 3600.0
        for at in range(AHEAD_H):
            out[world, out.shape[1] - AHEAD_H + at] = ahead[hour, at]


def _seen(per_mwh: NDArray) -> NDArray[np.float64]:
    return np.arcsinh(per_mwh.astype(np.float64) / PRICE_UNIT)


def per_mwh(seen: NDArray) -> NDArray[np.float64]:
    """Return the prices that these observations stand for."""
    return PRICE_UNIT * np.sinh(seen, dtype=np.float64)
