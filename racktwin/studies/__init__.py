"""Work that joins the twin, its inputs, agents and reports."""

from racktwin.studies.runs import run_scenario, save_runs

__all__ = ["run_scenario", "save_runs"]
