"""Routes for sites: their state, forecasts, occupancy, cooling, devices and what-ifs."""

from typing import Annotated, Any, Self

from fastapi import APIRouter, Body, HTTPException, Path, Query
from pydantic import ConfigDict, Field, model_validator

from racktwin.agents.advice.capacity import pool_named, pools_at
from racktwin.agents.advice.jobs import MAX_GPUS, Name, Request, Time, iso
from racktwin.agents.advice.occupancy import FOREVER_S, Held, held_by
from racktwin.agents.advice.squeue import read_squeue
from racktwin.api.service import Service
from racktwin.errors import ConfigError, suggest
from racktwin.studies import live_sites
from racktwin.telemetry.forecasting.rolling import AHEAD_H
from racktwin.twin.site.schema import Setpoints

_ROUTES = ("/forecast", "/cooling", "/devices", "/queue")


class Occupancy(Request):
    """What others hold at a site, in place of what was last told: `gpus`, or the whole output of `squeue --json`."""

    model_config = ConfigDict(extra="allow")
    gpus: Annotated[float, Field(ge=0, le=MAX_GPUS)] | None = None
    gpu_type: Name | None = None
    until: Time | None = None
    """By default until the next call."""
    jobs: Annotated[list[dict[str, Any]], Field(max_length=100_000)] | None = None

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (self.gpus is None) == (self.jobs is None) or (self.jobs is None and self.model_extra):
            raise ValueError("give gpus, with gpu_type and until if need be, or else the output of squeue --json")
        if (self.model_extra or {}).get("errors"):
            raise ValueError("squeue reported errors, so its list may not be whole. The last one stands")
        return self


class WhatIf(Request):
    """A change to try over the coming hours, at the present load unless `it_load` is given."""

    site: Name
    hours: Annotated[float, Field(ge=0.1, le=AHEAD_H)] = 24
    setpoints: Setpoints = Setpoints()
    """Only those that are given change."""
    gpu_cap_w: Annotated[float, Field(gt=0, le=5000)] | None = None
    fail: Annotated[list[Name], Field(max_length=10)] = []
    """Units that are out throughout, as for `racktwin drill --fail`."""
    warmer_k: Annotated[float, Field(ge=-30, le=30)] = 0
    it_load: Annotated[float, Field(ge=0, le=1)] | None = None


class Clock(Request):
    now: Time


def routes(service: Service) -> APIRouter:
    router, advisor = APIRouter(prefix="/v1", tags=["sites"]), service.advisor
    for name in (live.name for live in advisor.sites):
        if name in (".", "..") or not name.isprintable() or name.endswith(_ROUTES):
            raise ConfigError(f"No URL can reach a site that is named {name!r}. Give it another name in the scenario.")
    first = advisor.sites[0].name
    named = Path(openapi_examples={"first": {"value": first}})

    def state(site: int) -> dict[str, Any]:
        return live_sites.site_state(advisor, site) | {"queue_reported": service.queues.reported_at(site)}

    @router.get("/sites")
    def sites() -> list[dict[str, Any]]:
        """Give each site's capacity and inputs, and its twin's power, PUE and rack temperatures."""
        return [state(site) for site in range(len(advisor.sites))]

    @router.get("/sites/{name:path}/forecast")
    def forecast(name: Annotated[str, named], hours: Annotated[int, Query(ge=1, le=AHEAD_H)] = 48) -> dict[str, Any]:
        """Give each series by hour from the present one, with 90% intervals."""
        view = advisor.scene().forecasts[advisor.site_number(name)]
        series = {
            key: dict(
                zip(
                    ("mean", "low", "high"),
                    zip(*(ahead.window(h, 1.0) for h in range(hours)), strict=True),
                    strict=True,
                )
            )
            for key, ahead in view.ahead.items()
        }
        times = [iso(3600.0 * (view.hour + hour)) for hour in range(hours)]
        return {"site": name, "time": times, **series, "currency": view.currency, "stale": view.stale}

    @router.put("/sites/{name:path}/occupancy")
    def occupy(
        name: Annotated[str, named],
        told: Annotated[Occupancy, Body(openapi_examples={"count": {"value": {"gpus": 200}}})],
    ) -> dict[str, Any]:
        """Say what others hold. A job whose comment names a booking is not counted twice."""
        number, now_s = advisor.site_number(name), advisor.now_s
        if told.gpu_type and pool_named(pools_at(advisor.pools, number), told.gpu_type) is None:
            types = [pool.gpu_type for pool in pools_at(advisor.pools, number).values()]
            raise ConfigError(f"{name} has no GPUs of type {told.gpu_type!r}. {suggest(str(told.gpu_type), types)}")
        counted = [Held(now_s, told.until.timestamp() if told.until else FOREVER_S, told.gpus or 0.0, told.gpu_type)]
        jobs = None if told.jobs is None else read_squeue(told.jobs)
        advisor.occupy(name, counted if jobs is None else held_by(jobs, now_s))
        service.queues.report(number, jobs)
        return {"site": name, "gpus_busy": live_sites.busy_gpus(advisor, number), "gpus": int(advisor.gpus[number])}

    @router.get("/sites/{name:path}/cooling")
    def cooling(name: Annotated[str, named]) -> dict[str, Any]:
        """Advise setpoints, with their simulated effect beside the design's."""
        return live_sites.cooling_advice(advisor, advisor.site_number(name))

    @router.get("/sites/{name:path}/devices")
    def devices(name: Annotated[str, named], limit: Annotated[int, Query(ge=1, le=1000)] = 20) -> dict[str, Any]:
        """List the riskiest devices with reasons, and the servers to drain."""
        summary = service.devices.health[advisor.sites[advisor.site_number(name)].name].summary
        return summary | {"devices": summary["devices"][:limit]}

    # Last, since a name may hold slashes.
    @router.get("/sites/{name:path}")
    def site(name: Annotated[str, named]) -> dict[str, Any]:
        return state(advisor.site_number(name))

    example: Any = {"warmer": {"value": {"site": first, "it_load": 0.8, "setpoints": {"chilled_water_c": 18}}}}

    @router.post("/what-if")
    def what_if(asked: Annotated[WhatIf, Body(openapi_examples=example)]) -> dict[str, Any]:
        """Simulate the coming hours with and without a change. One runs at a time."""
        number = advisor.site_number(asked.site)
        settings = {f"setpoints.{key}": value for key, value in asked.setpoints.model_dump(exclude_unset=True).items()}
        settings |= {"scheduler.gpu_cap_w": asked.gpu_cap_w} if asked.gpu_cap_w else {}
        if not service.simulating.acquire(blocking=False):
            raise HTTPException(429, "The limit is one what-if at a time.", {"Retry-After": "2"})
        try:
            return live_sites.what_if(advisor, number, asked.hours, settings, asked.fail, asked.it_load, asked.warmer_k)
        finally:
            service.simulating.release()

    @router.put("/clock")
    def move_clock(clock: Clock) -> dict[str, Any]:
        """Move the clock of a service that was started with --at."""
        advisor.move_clock(clock.now.timestamp())
        return {"now": iso(advisor.now_s)}

    return router
