"""Routes for advice on a site's whole queue."""

from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Path, Query
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from racktwin.agents.advice.jobs import Time
from racktwin.agents.advice.squeue import SlurmJob, read_squeue
from racktwin.api.service import Service
from racktwin.errors import ConfigError
from racktwin.studies.live_queues import GridRequest


def _none(errors: list[Any]) -> list[Any]:
    if errors:
        raise ValueError("squeue reported errors, so its list may not be whole")
    return errors


class Listing(BaseModel):
    """The whole output of `squeue --json`."""

    jobs: Annotated[list[dict[str, Any]], Field(max_length=100_000)]
    errors: Annotated[list[Any], AfterValidator(_none)] = []


class Terms(BaseModel):
    """A grid request, if there is one, and what the advice may do."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)
    limit_kw: Annotated[float, Field(gt=0, le=1e9)] | None = None
    """A grid request: the most that the site may draw for a time."""
    minutes: Annotated[int, Field(ge=1, le=720)] | None = None
    """How long it lasts; by default an hour."""
    start: Time | None = None
    """When it begins; by default now."""
    preempt: bool = True
    """Whether jobs may be held back or pre-empted."""

    def request(self) -> GridRequest | None:
        if self.limit_kw is None and (self.minutes or self.start):
            raise ConfigError("minutes and start belong to a grid request. Give its limit_kw too.")
        start_s = self.start.timestamp() if self.start else None
        return GridRequest(self.limit_kw, self.minutes or 60, start_s) if self.limit_kw else None


class Answered(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class InRequest(Answered):
    """What a job does as the grid request begins."""

    action: Literal["run", "wait", "hold", "preempt"]
    gpu_cap_w: int | None


class JobAdvice(Answered):
    id: str
    name: str
    user: str
    gpus: float
    tasks: int
    """Of a waiting array, those that may run at once. The advice is for the first."""
    state: Literal["waiting", "running"]
    position: int | None
    """Its place among the waiting jobs, from 1."""
    action: Literal["start", "wait", "hold", "run", "preempt", "leave"]
    gpu_cap_w: int | None
    speed: float | None
    """Under that cap, over its speed without one."""
    time_limit_s: float | None
    """A time limit in which it still does its work under that cap."""
    in_request: InRequest | None
    reason: str


class RequestPlan(Answered):
    limit_kw: float
    start: datetime
    end: datetime
    met: bool
    peak_kw: float
    work_share: float | None
    jobs_held: int
    jobs_preempted: int


class Step(Answered):
    time: datetime
    seconds: float
    limit_kw: float | None
    as_is_kw: float
    advised_kw: float


class SaturatedLink(Answered):
    link: str
    saturated: bool
    """Whether it is now."""
    load: float
    """What jobs would now send at full speed, over its capacity."""
    from_hour: int
    """The first hour ahead, from 0, in which it is likely saturated."""
    saturated_share: list[float]
    """For each hour ahead, the share of it in which it is expected to be."""
    jobs: list[str]
    """Those that cross it now."""


class SlowedJob(Answered):
    id: str
    user: str
    gpus: float
    running: bool
    speed: float | None
    """What the fabric leaves of its speed now."""
    expected_speed: float
    chance: float


class CongestionForecast(Answered):
    """What the fabric is likely to do without advice, if no other job comes."""

    verdict: str
    hours: int
    links: list[SaturatedLink]
    jobs: list[SlowedJob]


class QueueAdvice(Answered):
    """Powers are the site's draw from the grid in the first step, as is and as advised."""

    site: str
    now: datetime
    reported: datetime
    stale: bool
    policy: str
    figures: Literal["simulated"]
    synthetic: bool
    verdict: str
    limit_kw: float | None
    carbon_g_per_kwh: float
    as_is_kw: float
    advised_kw: float
    work_share: float | None
    saved_kw: float
    """For the same work: what the advice leaves undone is charged."""
    request: RequestPlan | None
    jobs: list[JobAdvice]
    timeline: list[Step]
    congestion: CongestionForecast | None
    """At a site that describes its fabric."""
    warnings: list[str]


_EXAMPLE: Any = {
    "queue": {
        "value": {
            "jobs": [
                {"job_id": 1, "job_state": "RUNNING", "tres_per_job": "gres/gpu:512", "time_limit": 600},
                {"job_id": 2, "job_state": "PENDING", "tres_per_job": "gres/gpu:8", "time_limit": 60},
            ]
        }
    }
}


def routes(service: Service) -> APIRouter:
    router, advisor = APIRouter(prefix="/v1", tags=["queues"]), service.advisor
    named = Path(openapi_examples={"first": {"value": advisor.sites[0].name}})

    def advice(name: str, jobs: list[SlurmJob] | None, terms: Terms) -> dict[str, Any]:
        return service.queues.advise(advisor.site_number(name), jobs, terms.request(), terms.preempt)

    @router.post("/sites/{name:path}/queue", response_model=QueueAdvice)
    def advise_on_queue(
        name: Annotated[str, named],
        listing: Annotated[Listing, Body(openapi_examples=_EXAMPLE)],
        terms: Annotated[Terms, Query()],
    ) -> Any:
        """Give the dispatch policy's order and caps for these jobs, under the site's power limit. Nothing is kept."""
        return advice(name, read_squeue(listing.jobs), terms)

    @router.get("/sites/{name:path}/queue", response_model=QueueAdvice)
    def advise_on_reported_queue(name: Annotated[str, named], terms: Annotated[Terms, Query()]) -> Any:
        """Give the same for the queue that was last put as the site's occupancy."""
        return advice(name, None, terms)

    return router
