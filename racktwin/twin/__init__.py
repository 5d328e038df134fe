"""The model: site, hardware, IT, jobs, cooling, power, faults and the meter."""

from racktwin.twin.batch_parts import set_threads
from racktwin.twin.checks import check
from racktwin.twin.congestion import Congestion, forecast_congestion
from racktwin.twin.faults import Fault
from racktwin.twin.inputs import Inputs
from racktwin.twin.power_studies.server_headroom import Headroom, headroom
from racktwin.twin.power_studies.shedding import Shed, shed
from racktwin.twin.reliability.availability_study import availability, compare_redundancy
from racktwin.twin.reliability.drills import Drill, drill, drill_each, drill_swing
from racktwin.twin.simulation import Run, simulate
from racktwin.twin.site.files import PRESETS, load_site
from racktwin.twin.site.schema import Site
from racktwin.twin.tariff import Tariff
from racktwin.twin.twin import Twin

__all__ = [
    "PRESETS",
    "Congestion",
    "Drill",
    "Fault",
    "Headroom",
    "Inputs",
    "Run",
    "Shed",
    "Site",
    "Tariff",
    "Twin",
    "availability",
    "check",
    "compare_redundancy",
    "drill",
    "drill_each",
    "drill_swing",
    "forecast_congestion",
    "headroom",
    "load_site",
    "set_threads",
    "shed",
    "simulate",
]
