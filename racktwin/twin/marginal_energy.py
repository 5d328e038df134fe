"""What one more job costs a site, measured on its twin: the price that planners put on work not yet done."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from racktwin.twin import meter
from racktwin.twin.faults import disable_trips
from racktwin.twin.inputs import Inputs
from racktwin.twin.physics.time_units import DAY_S
from racktwin.twin.site.layout import Layout, RackGroup
from racktwin.twin.site.schema import Site
from racktwin.twin.site.variants import without_failures
from racktwin.twin.twin import Twin

_WET_BULBS_C = np.arange(-9.0, 28.0, 4.0)
_DEPRESSION_K = 4.0
_LOADS = (0.3, 0.9)
_DEMANDS = (0.45, 0.7, 0.9)


def held_gpu_w(site: Site, group: RackGroup) -> float:
    """Return what a job adds to the IT for each GPU that it holds, before that GPU does any work."""
    server, sleeps = group.server, site.scheduler.sleep_after_minutes is not None
    waking_w = group.gpu.idle_w + (server.host_idle_w - server.sleep_w) / server.gpus
    return (server.host_busy_w - server.host_idle_w) / server.gpus + sleeps * waking_w


@dataclass(frozen=True, eq=False)
class MarginalEnergy:
    """A job adds `gpu_w + gpu_util * range_w` to the IT for each GPU, and `overhead` times that to the facility."""

    gpu_w: float
    range_w: float
    overheads: NDArray[np.float64]

    @classmethod
    def of(cls, site: Site) -> Self:
        """Run the site at a low and a high load in each of several climates, at its design setpoints."""
        first = Layout(site).groups[0]
        server, gpu = first.server, first.gpu
        totals, days = [], np.arange(len(_WET_BULBS_C))
        for count in (int(_LOADS[0] * first.spec.servers), int(np.ceil(_LOADS[1] * first.spec.servers))):
            jobs = pd.DataFrame(
                {"submit_s": -1.0, "duration_s": 1e8, "gpus": server.gpus, "gpu_util": np.resize(_DEMANDS, count)}
            )
            weather = {"wet_bulb_c": _WET_BULBS_C, "dry_bulb_c": _WET_BULBS_C + _DEPRESSION_K}
            twin = Twin(without_failures(site), Inputs.build(len(days), cell_s=DAY_S, jobs=jobs, **weather), len(days))
            twin.reset(start_s=days * DAY_S)
            disable_trips(twin.state)
            totals.append(twin.run(2, 7200.0)[:, 1])
        added = [meter.figure(totals[1], name) - meter.figure(totals[0], name) for name in ("facility_kwh", "base_kwh")]
        return cls(held_gpu_w(site, first), gpu.tdp_w - gpu.idle_w, added[0] / added[1])

    def overhead(self, wet_bulb_c: ArrayLike) -> NDArray[np.float64]:
        """Return the facility's kWh for each kWh that a job adds to the IT: fans, losses and cooling included."""
        return np.interp(np.asarray(wet_bulb_c), _WET_BULBS_C, self.overheads)
