"""Where, when and at what power to run a job, with bookings that keep count of capacity."""

from racktwin.agents.advice.advisor import Advisor
from racktwin.agents.advice.jobs import Job

__all__ = ["Advisor", "Job"]
