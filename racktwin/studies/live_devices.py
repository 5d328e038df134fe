"""A served site's devices: their risks, the servers to drain, and how good a place each server is for new work."""

import json
import math
import shlex
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd

from racktwin.agents.advice import Advisor
from racktwin.errors import RacktwinError
from racktwin.telemetry.failures import FailureModel, Fleet, anomalies, load_model
from racktwin.telemetry.failures.synthetic import emit, shipped_model
from racktwin.telemetry.live.feeds import LiveSite, moment
from racktwin.twin import Inputs

_SIMULATED_DAYS, _KEPT, _RECENT = 3, 1000, pd.Timedelta(hours=1)
_NEUTRAL = 5
_STEPS = {"risk": 0.05, "score": 4.0, "gpu_c": 10.0, "inlet_c": 5.0, "power": 0.1}
"""Differences between servers that count alike (assumptions). One of them takes a merit from 0.5 to 0.12."""


@dataclass(frozen=True)
class Health:
    """`nodes` has each server's merit from 0 to 1."""

    summary: dict[str, Any]
    nodes: dict[str, float] = field(default_factory=dict)


def _merits(fleet: Fleet, devices: pd.DataFrame) -> dict[str, float]:
    """Hold a server against the median one: its riskiest device, its temperature, and its power for its work."""
    by_host = devices.groupby("host")
    worse = [by_host["risk"].max() / _STEPS["risk"] if "risk" in devices else by_host["score"].max() / _STEPS["score"]]
    recent = (fleet.frame["time"] >= fleet.frame["time"].max() - _RECENT).to_numpy()
    rows, host = fleet.frame[recent], fleet.host_names.take(fleet.code[recent]).to_numpy()
    worse += [rows[name].groupby(host).mean() / _STEPS[name] for name in ("gpu_c", "inlet_c") if name in rows]
    if {"gpu_w", "gpu_util"} <= set(rows):
        usual_w = rows["gpu_w"].groupby((rows["gpu_util"] * 10).round()).transform("median")
        worse.append((rows["gpu_w"] / usual_w).groupby(host).mean() / _STEPS["power"])
    steps = pd.concat([one - one.median() for one in worse], axis=1).sum(axis=1)
    return dict((0.5 - 0.5 * np.tanh(steps)).items())


def _drains(devices: pd.DataFrame) -> list[dict[str, Any]]:
    alarmed = devices[devices["alarm"]].drop_duplicates("host") if "alarm" in devices else devices[:0]
    return [
        {
            "host": one.host,
            "risk": one.risk,
            "device": one.device,
            "reasons": one.reasons,
            "command": shlex.join(
                ["scontrol", "update", f"NodeName={one.host}", "State=DRAIN", f"Reason=racktwin: {one.risk:.0%} risk"]
            ),
        }
        for one in alarmed.itertuples()
    ]


class Devices:
    """Assesses each site's telemetry when that has changed. A synthetic site without any gets simulated GPUs."""

    def __init__(self, advisor: Advisor) -> None:
        folder, self.advisor = advisor.spec.service.failure_model, advisor
        self.model = load_model(advisor.folder / folder) if folder else None
        self.health: dict[str, Health] = {}
        self._assessed: dict[str, Any] = {}

    def _fleet(self, live: LiveSite, number: int, now_s: float) -> tuple[Fleet, FailureModel | None]:
        if live.telemetry:
            return Fleet(live.telemetry.until(now_s), hosts=live.telemetry.hosts, title=live.telemetry.name), self.model
        if not all(feed.synthetic for feed in live.feeds):
            raise RacktwinError("The scenario gives this site no telemetry.")
        inputs = Inputs.build(
            _SIMULATED_DAYS, start=moment(now_s // 3600 * 3600 - _SIMULATED_DAYS * 86_400), it_load=0.9
        )
        fleet = emit(live.site, inputs, seed=number)
        return Fleet(
            fleet.frame, hosts={gpu: f"{live.name}-{host}" for gpu, host in fleet.hosts.items()}
        ), shipped_model()

    def _assess(self, live: LiveSite, number: int, now_s: float) -> Health:
        stale = live.telemetry is not None and live.telemetry.is_stale(now_s)
        summary: dict[str, Any] = {
            "site": live.name,
            "method": None,
            "simulated": False,
            "stale": stale,
            "devices": [],
            "drain": [],
        }
        try:
            fleet, model = self._fleet(live, number, now_s)
            devices = model.predict(fleet) if model else anomalies(fleet)
        except RacktwinError as error:
            return Health(summary | {"warnings": [(live.telemetry and live.telemetry.error) or str(error)]})
        summary |= {
            "method": "model" if model else "anomalies",
            "simulated": fleet.simulated,
            "horizon_days": model and model.horizon_days,
            "devices": json.loads(devices.head(_KEPT).to_json(orient="records", date_format="iso", date_unit="s")),
            "drain": [] if stale else _drains(devices),
            "warnings": (model.misfits(fleet) if model else [])
            + ["The telemetry is stale, so nothing is drained."] * stale,
        }
        return Health(summary, {} if stale else _merits(fleet, devices))

    def refresh(self) -> None:
        now_s = self.advisor.now_s
        for number, live in enumerate(self.advisor.sites):
            stamp = (now_s // 3600, live.telemetry and live.telemetry.version)
            if self._assessed.get(live.name) != stamp:
                self.health[live.name], self._assessed[live.name] = self._assess(live, number, now_s), stamp

    def drained(self, nodes: list[str]) -> dict[str, str]:
        """Return the reason for each of these nodes that should get no new work. A name may have a domain."""
        drains = (one for health in list(self.health.values()) for one in health.summary["drain"])
        reasons = {one["host"]: f"racktwin: {one['risk']:.0%} risk of a device failure" for one in drains}
        return {node: why for node in nodes if (why := reasons.get(node) or reasons.get(node.partition(".")[0]))}

    def scores(self, nodes: list[str]) -> list[int]:
        """Return 0 to 10 for each node: its own merit, and how little its site's cooling adds. Unknown ones get 5."""
        sites, forecasts, drained = self.advisor.sites, self.advisor.scene().forecasts, self.drained(nodes)
        overheads = pd.Series([view.sums["energy"][1] for view in forecasts])
        efficient, scores = (1.0 - (overheads.rank() - 0.5) / len(sites)).tolist(), []
        known = {
            node: (s, merit)
            for s, live in enumerate(sites)
            for node, merit in self.health.get(live.name, Health({})).nodes.items()
        }
        for node in nodes:
            named = next(
                (s for s, live in enumerate(sites) if live.entry.nodes and fnmatchcase(node, live.entry.nodes)), None
            )
            site, merit = known.get(node) or known.get(node.partition(".")[0]) or (named, 0.5)
            own = _NEUTRAL if site is None else 1 + math.floor(9.99 * (0.75 * merit + 0.25 * efficient[site]))
            scores.append(0 if node in drained else own)
        return scores
