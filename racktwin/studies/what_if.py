"""A policy on a measured period: its saving beside the twin's own error, and where it leaves what calibration saw."""

from typing import Any

import pandas as pd

from racktwin.agents.evaluation.runner import Evaluation
from racktwin.telemetry import replay
from racktwin.telemetry.calibration.replay import unseen_conditions
from racktwin.twin import Inputs, Run, Site, simulate
from racktwin.twin.physics.time_units import DAY_S

_CHANNELS = ("facility_kw", "cooling_kw", "chiller_kw")


def own_error(site: Site, inputs: Inputs) -> dict[str, Any]:
    """Replay the period's telemetry on the physics alone, which is all that a policy meets."""
    bare = site.model_copy(
        update={"calibration": site.calibration and site.calibration.model_copy(update={"residuals": {}})}
    )
    summary = replay(bare, inputs.telemetry).summary
    errors = {name: error for name, error in summary["errors"].items() if error["rows"] and error["bias"] is not None}
    channel = next((name for name in _CHANNELS if name in errors), None)
    error_kwh = errors[channel]["bias"] * errors[channel]["mean"] * inputs.duration_s / 3600.0 if channel else None
    return {"errors": errors, "channel": channel, "error_kwh": error_kwh}


def _cautions(site: Site, name: str, controls: pd.DataFrame, saved_kwh: float, error: dict[str, Any]) -> list[str]:
    if site.calibration is None:
        cautions = [
            f"{site.name} has not been calibrated, so savings are those of a typical site. Use `racktwin calibrate`."
        ]
    else:
        no_liquid = (
            [n for n in controls if n.startswith("liquid")] if all(r.cooling == "air" for r in site.racks) else []
        )
        outside = unseen_conditions(site, controls.drop(columns=no_liquid))
        cautions = [
            f"{name} leaves the range of the calibration, so its saving rests on the physics alone: "
            f"{'; '.join(outside)}."
        ] * bool(outside)
    if error["channel"] and 0 < abs(saved_kwh) < abs(error["error_kwh"]):
        cautions.append(f"The saving of {name} is smaller than the twin's own bias.")
    return cautions


def of_run(run: Run, controls: pd.DataFrame | None, seed: int) -> tuple[dict[str, Any], list[str]]:
    """Return a run's what-if and its warnings. `controls` are those that its policy set in each step, if it had one."""
    result, warnings = own_error(run.site, run.inputs), list[str]()
    default = run if controls is None else simulate(run.site, run.inputs, step_s=run.summary["step_s"], seed=seed)
    default_kwh = default.summary["facility_kwh"]
    if "facility_kw" in result["errors"]:
        result["default_bias"] = default.series["facility_kw"].mean() / result["errors"]["facility_kw"]["mean"] - 1.0
    if controls is not None:
        saved_kwh = default_kwh - run.summary["facility_kwh"]
        result |= {
            "policy": run.summary["policy"],
            "default_kwh": default_kwh,
            "saved_kwh": saved_kwh,
            "saving": saved_kwh / default_kwh,
        }
        warnings = _cautions(
            run.site, run.summary["policy"], controls.assign(it_kw=run.series["it_kw"]), saved_kwh, result
        )
    return result, warnings


def of_evaluation(evaluation: Evaluation) -> tuple[dict[str, Any], list[str]]:
    """Return an evaluation's what-if, and the warnings that bear on its best policy."""
    task, inputs, summary = evaluation.task, evaluation.period, evaluation.summary
    assert isinstance(inputs, Inputs)
    (site,), scores = task.sites.values(), summary["policies"]
    result, best = own_error(site, inputs), min(range(len(scores)), key=lambda at: scores[at]["objective"])
    steps = evaluation.rollouts[best].steps
    controls = pd.DataFrame(
        (task.middle + task.half * steps["actions"]).reshape(-1, len(task.actions)),
        columns=[s.name for s in task.actions],
    )
    controls["it_kw"] = (steps["readings"]["it_kwh"] * 3600.0 / steps["readings"]["seconds"]).ravel()
    saved_kwh = (
        (scores[0]["facility_kwh"] - scores[best]["facility_kwh"]) * inputs.duration_s / DAY_S / summary["episode_days"]
    )
    result |= {"policy": scores[best]["name"], "saved_kwh": saved_kwh, "saving": scores[best]["facility_saving"]}
    return result, _cautions(site, f"'{scores[best]['name']}'", controls, saved_kwh, result)
