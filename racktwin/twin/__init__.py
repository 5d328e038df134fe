"""The model: site, hardware, IT, jobs, cooling, power, faults and the meter."""

from racktwin.twin.checks import check
from racktwin.twin.faults import Fault
from racktwin.twin.inputs import Inputs
from racktwin.twin.simulation import Run, simulate
from racktwin.twin.site import Site
from racktwin.twin.site_file import PRESETS, load_site
from racktwin.twin.twin import Twin

__all__ = ["PRESETS", "Fault", "Inputs", "Run", "Site", "Twin", "check", "load_site", "simulate"]
