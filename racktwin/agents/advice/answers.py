"""A plan as an answer: its figures, one sentence that gives the reason, and flags for `sbatch`."""

import math
import re
from typing import Any

from racktwin.agents.advice.jobs import iso
from racktwin.agents.advice.occupancy import COMMENT
from racktwin.agents.advice.options import FIGURES, JobOptions, Option
from racktwin.agents.advice.site_forecast import NEEDS

Answer = dict[str, Any]
_WORD = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")


def _clock(time_s: float) -> str:
    return f"{iso(time_s)[:16].replace('T', ' ')} UTC"


def sbatch_flags(plan: JobOptions, option: Option | None, booking_id: str | None) -> str:
    """Return flags that hold no space, quote or wildcard, so that a shell can split them as they are."""
    job = plan.job
    gpu_type, minutes = job.gpu_type, 60.0 * job.duration_h
    if option:
        pool = plan.pools[option.pool]
        gpu_type = pool.gpu_type if sum(other.site == pool.site for other in plan.pools) > 1 else gpu_type
        # A job may gain less from faster GPUs than their peak says, so its limit is never cut.
        minutes = option.run.seconds / 60.0 * max(plan.speed(option.pool), 1.0)
    typed = f"{gpu_type}:" if gpu_type and _WORD.fullmatch(gpu_type) else ""
    flags = [f"--gpus={typed}{math.ceil(job.gpus)}", f"--time={math.ceil(minutes)}"]
    if option:
        cluster = plan.snapshot.spec.sites[plan.pools[option.pool].site].slurm_cluster
        # Slurm reads a date in the submitter's zone, and a delay in none.
        flags += [f"--begin=now+{wait_s}"] if (wait_s := round(option.start_s - plan.snapshot.now_s)) else []
        flags += [f"--clusters={cluster}"] if cluster else []
        flags.append(f"--comment={COMMENT}{booking_id or ''}:cap={option.run.cap_w:.0f}")
    return " ".join(flags)


def _reason(
    plan: JobOptions, best: Option, expected: dict[str, Any], now: dict[str, Any], others: list[dict[str, Any]]
) -> str:
    wait_h, name = (best.start_s - plan.snapshot.now_s) / 3600.0, FIGURES[plan.job.objective]
    when = f"from {_clock(best.start_s)}, in {wait_h:.1f} h" if wait_h else "now"
    capped = f", capped at {best.run.cap_w:.0f} W" * (best.run.cap_w < plan.pools[best.pool].gpu.tdp_w)
    opening = f"Run at {expected['site']} {when}{capped}"
    if best.start_s > plan.snapshot.now_s > plan.asked_s and plan.stale:
        return f"{opening}, as booked: the data on {', '.join(plan.stale)} is stale."
    if plan.stale:
        return f"{opening}, because the data on {', '.join(plan.stale)} is stale."
    if plan.at_once is None:
        return f"{opening}: no allowed site has room for it now, and that is the best of the starts that do."
    if best[1:] == plan.at_once[1:] or expected[name] >= now[name]:
        may_wait = plan.latest_s(best.pool, best.run) > plan.ready_s(best.pool)
        return f"{opening}: {'no later start' if may_wait else 'it cannot wait,'} and no other site gains enough."
    unit = {"co2e_kg": "kg CO2e", "cost": expected["currency"], "energy_kwh": "kWh"}[name]
    saved = now[name] - expected[name]
    share = f" ({saved / now[name]:.0%})" if now[name] > 0 else ""
    amount = f"{saved:,.0f}" if saved >= 100 else f"{saved:.2g}" if saved < 10 else f"{saved:.0f}"
    passed = any(one[name] < 0.98 * expected[name] for one in others) and name == "co2e_kg"
    ending = "; the policy finds cleaner starts not worth their wait, or keeps them for other jobs" * passed
    return f"{opening}, which is expected to save {amount} {unit}{share} against running now at {now['site']}{ending}."


def _refusal(plan: JobOptions) -> dict[str, Any]:
    job, earliest = plan.job, plan.earliest()
    if not plan.usable:
        reason = "No allowed site has that type of GPU, and is near enough to the job's home."
    elif not plan.large:
        largest = max(plan.pools[p].gpus for p in plan.usable)
        reason = f"It needs {job.gpus:,.0f} GPUs, and the largest allowed site has {largest:,}."
    elif earliest is None:
        reason = "No allowed site has room for it at any time that can be booked."
    else:
        end_s = earliest[0] + plan.uncapped[earliest[1]].seconds
        why = "It cannot end by its deadline" if end_s > plan.deadline_s else "No allowed site has room within its wait"
        reason = (
            f"{why}: it could start at {plan.names[plan.pools[earliest[1]].site]} on {_clock(earliest[0])} at the "
            f"earliest, and end on {_clock(end_s)}."
        )
    return {"reason": reason, "earliest_start": earliest and iso(earliest[0])}


def answer(plan: JobOptions, booking_id: str | None = None) -> Answer:
    best, forecasts = plan.best, plan.snapshot.forecasts
    now = plan.described(plan.baseline()) | {"fits": plan.at_once is not None} if plan.usable else None
    expected, others = plan.described(best) if best else {}, plan.runners_up()
    stale = [f"The data on {', '.join(plan.stale)} is stale, so the figures rest on its last values."] * bool(
        plan.stale
    )
    synthetic = any(forecasts[s].live.inputs[kind].synthetic for s in plan.sites for kind in NEEDS[plan.job.objective])
    shown = [] if synthetic or not best else [forecasts[plan.pools[best.pool].site]]
    doubts = [
        f"The {kind} at {view.live.name} is {'synthetic' if feed.synthetic else 'stale'}, and so is its figure."
        for view in shown
        for kind, feed in view.live.inputs.items()
        if kind not in NEEDS[plan.job.objective] and (feed.synthetic or kind in view.stale)
    ]
    return {
        "fits": best is not None,
        "name": plan.job.name,
        **{key: expected.get(key) for key in ("site", "start", "gpu_type", "gpu_cap_w")},
        **(
            {"reason": _reason(plan, best, expected, now, others), "earliest_start": None}
            if best and now
            else _refusal(plan)
        ),
        "expected": expected or None,
        "run_now": now,
        "runners_up": others,
        "policy": plan.policy,
        "sbatch": sbatch_flags(plan, best, booking_id),
        "booking_id": booking_id,
        "stale": bool(plan.stale),
        "synthetic": synthetic,
        "warnings": stale + doubts + plan.warnings,
    }
