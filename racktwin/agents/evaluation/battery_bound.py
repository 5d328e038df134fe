"""The least that a site could have paid with its battery: a linear program that knows all prices and all load."""

import numpy as np
import scipy
from numpy.typing import NDArray

from racktwin.twin import Inputs, Tariff
from racktwin.twin.site.schema import Battery


def least_cost(
    battery: Battery, inputs: Inputs, start_s: float, step_s: float, load_kw: NDArray, over_limit_per_kwh: float
) -> float:
    """Return the least bill, with wear and the change of the charge's worth, for a load in steps from `start_s`.

    The load is the site's draw less all solar power, and so may be negative. The battery starts half full. It may
    charge and discharge within one step, which pays only at very negative prices and makes the bound lower still.
    """
    steps, hours, tariff = len(load_kw), step_s / 3600.0, inputs.tariff or Tariff()
    efficiency, rated_kw, cells = battery.round_trip**0.5, battery.kw * bool(battery.kwh), inputs._billing_cells
    edges_s, cell_edges_s = start_s + step_s * np.arange(steps + 1), inputs.cell_s * np.arange(len(cells) + 1)
    price = inputs.outside["price_per_mwh"] + cells["coincident_per_mwh"]
    per_kwh = np.diff(np.interp(edges_s, cell_edges_s, np.append(0.0, price.cumsum() * inputs.cell_s))) / step_s / 1e3
    at = np.minimum(((edges_s[:-1] + 0.5 * step_s) // inputs.cell_s).astype(np.intp), len(cells) - 1)
    limit_kw, stored_per_kwh = inputs.outside["limit_kw"][at], efficiency * inputs.outside["price_per_mwh"].mean() / 1e3

    window_s = 60.0 * tariff.demand_minutes
    windows = np.unique((inputs.start.timestamp() + edges_s[:-1] + 0.5 * step_s) // window_s, return_inverse=True)[1]
    firsts, months = np.unique(windows, return_index=True)[1], np.unique(cells["month"][at], return_inverse=True)[1]
    sparse, every = scipy.sparse, np.arange(steps)
    means = sparse.csr_array((1.0 / np.bincount(windows)[windows], (windows, every)))
    month_of = sparse.csr_array((np.ones(len(firsts)), (np.arange(len(firsts)), months[firsts])))
    one, limited = sparse.eye_array(steps, format="csr"), np.flatnonzero(np.isfinite(limit_kw))
    change = one - sparse.eye_array(steps, k=-1)

    # The columns are the grid, charging, discharging, the charge, power above the limit, and each month's peak.
    matrix = sparse.block_array([
        [None, -hours * efficiency * one, hours / efficiency * one, change, None, None],
        [one, -one, one, None, None, None],
        [one[limited], None, None, None, -sparse.eye_array(len(limited)), None],
        [means, None, None, None, None, -month_of],
    ])  # fmt: skip
    begun = np.append(0.5 * battery.kwh, np.zeros(steps - 1))
    lows = np.concatenate([begun, load_kw, np.full(len(limited) + len(firsts), -np.inf)])
    highs = np.concatenate([begun, np.maximum(load_kw, 0.0), limit_kw[limited], np.zeros(len(firsts))])
    costs = np.concatenate([
        per_kwh * hours, np.zeros(steps), np.full(steps, battery.wear_per_mwh / 1e3 * hours),
        np.append(np.zeros(steps - 1), -stored_per_kwh), np.full(len(limited), over_limit_per_kwh * hours),
        tariff.demand_per_kw_month * np.bincount(months, step_s / cells["month_s"][at]),
    ])  # fmt: skip
    most = np.full(len(costs), np.inf)
    most[steps : 3 * steps], most[3 * steps : 4 * steps] = rated_kw, battery.kwh
    found = scipy.optimize.milp(costs, constraints=(matrix, lows, highs), bounds=(0.0, most))
    return float(found.fun + stored_per_kwh * 0.5 * battery.kwh)
