"""Two routes of the Green Software Foundation's Carbon Aware SDK. A location is a site's name."""

import math
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import JSONResponse

from racktwin.agents.advice.jobs import NotFoundError, Time, iso
from racktwin.agents.advice.site_forecast import SiteForecast
from racktwin.api.service import Service
from racktwin.telemetry.forecasting.rolling import AHEAD_H

_CARBON, _LONGEST_H = "carbon_g_per_kwh", 24 * 31


def routes(service: Service) -> APIRouter:
    router, advisor = APIRouter(prefix="/emissions", tags=["Carbon Aware SDK"]), service.advisor
    places = Query(min_length=1, max_length=100, openapi_examples={"first": {"value": [advisor.sites[0].name]}})

    def view_of(location: str) -> SiteForecast:
        try:
            return advisor.scene().forecasts[advisor.site_number(location)]
        except NotFoundError as error:
            raise HTTPException(400, str(error)) from None

    @router.get("/forecasts/current")
    def current(
        location: Annotated[list[str], places],
        dataStartAt: Time | None = None,
        dataEndAt: Time | None = None,
        windowSize: Annotated[int, Query(ge=0, le=60 * AHEAD_H)] = 60,
    ) -> list[dict[str, Any]]:
        """Give the mean g/kWh of each window that starts on the hour or at `dataStartAt`, and the cleanest."""
        forecasts, minutes = [], windowSize or 60
        for name in location:
            view = view_of(name)
            origin_s, last_s = 3600.0 * view.hour, 3600.0 * (view.hour + AHEAD_H)
            first_s, end_s = (
                dataStartAt.timestamp() if dataStartAt else origin_s,
                dataEndAt.timestamp() if dataEndAt else last_s,
            )
            if not origin_s <= first_s < end_s <= last_s:
                raise HTTPException(
                    400, f"dataStartAt and dataEndAt must follow each other within {iso(origin_s)} to {iso(last_s)}."
                )
            if "carbon" in view.stale:
                raise HTTPException(409, f"The data on carbon at {name} is stale, so there is no current forecast.")
            starts_s = [first_s, *(3600.0 * hour for hour in range(int(first_s // 3600) + 1, math.ceil(end_s / 3600)))]
            points: list[dict[str, Any]] = [
                {
                    "location": name,
                    "timestamp": iso(start_s),
                    "duration": minutes,
                    "value": max(view.ahead[_CARBON].window((start_s - origin_s) / 3600.0, minutes / 60.0)[0], 0.0),
                }
                for start_s in starts_s
                if start_s + 60.0 * minutes <= end_s
            ]
            least = min((point["value"] for point in points), default=None)
            forecasts.append({
                "generatedAt": iso(origin_s), "requestedAt": iso(advisor.now_s), "location": name,
                "dataStartAt": iso(first_s), "dataEndAt": iso(end_s), "windowSize": minutes,
                "optimalDataPoints": [point for point in points if point["value"] == least], "forecastData": points,
            })  # fmt: skip
        return forecasts

    @router.get("/bylocations/best", responses={204: {"description": "Nothing is known of that time."}})
    def best(location: Annotated[list[str], places], time: Time | None = None, toTime: Time | None = None) -> Response:
        """Give the cleanest location and hour: measured for past hours, and forecast from the present one."""
        first = int((time.timestamp() if time else advisor.now_s) // 3600)
        end = math.ceil(toTime.timestamp() / 3600) if toTime else first + 1
        if not 0 <= end - first <= _LONGEST_H:
            raise HTTPException(400, f"toTime must follow time, within the limit of {_LONGEST_H // 24} days.")
        found = []
        for name, view in {name: view_of(name) for name in location}.items():
            for hour in range(first, min(end, view.hour + AHEAD_H * ("carbon" not in view.stale))):
                past = view.series[_CARBON].mean(3600.0 * hour, 3600.0 * (hour + 1)) if hour < view.hour else None
                rating = past if hour < view.hour else max(float(view.ahead[_CARBON].values[hour - view.hour]), 0.0)
                found += [] if rating is None else [(rating, name, hour)]
        least = min(found, default=(None,))[0]
        cleanest = [
            {"location": n, "time": iso(3600.0 * h), "rating": r, "duration": "01:00:00"}
            for r, n, h in found
            if r == least
        ]
        return JSONResponse(cleanest) if cleanest else Response(status_code=204)

    return router
