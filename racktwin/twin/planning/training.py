"""How long pre-training takes on so many GPUs, and how many a deadline needs."""

import math
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

import numpy as np
import scipy
from pydantic import Field, field_validator, model_validator

from racktwin.config import Strict
from racktwin.errors import ConfigError
from racktwin.twin.physics.network import cross_pod_slowdown
from racktwin.twin.physics.reliability import checkpoint_write_s, daly_interval_s, expected_goodput, heat_hazard_factor
from racktwin.twin.physics.time_units import DAY_S
from racktwin.twin.planning.building import Building
from racktwin.twin.planning.efficiency import attention_share, fastest_step, shipped
from racktwin.twin.planning.limits import Limit, enforce
from racktwin.twin.planning.precisions import peak_flop_per_s
from racktwin.twin.site.catalogue import Positive
from racktwin.twin.site.fault_schema import Faults
from racktwin.twin.site.schema import MAX_SERVERS, Site
from racktwin.wording import counted

Count = Annotated[float, Field(ge=1e3, le=1e18)]

STATE_BYTES, SAVED_BYTES, HALF_BYTES = 16, 14, 2
"""For each parameter under mixed-precision Adam: 16-bit weights and gradients, 32-bit weights and two moments.

A checkpoint leaves out the gradients.
"""
# Assumptions.
STATE_SHARE, SPARES_SUFFICE, CHECKPOINTS_KEPT, TOKEN_BYTES = 0.7, 0.99, 10, 4
STORAGE_KW_PER_GB_S, STORAGE_KW_PER_TB = 0.125, 0.002
LONGEST_DAYS = 3650
FITTED_GPUS, FITTED_PARAMS = 256, (1e9, 100e9)


class Training(Strict):
    """A pre-training run."""

    params: Count
    tokens: Count
    active_params: Count | None = None
    """Those that a token passes through, in a mixture of experts."""
    precision: Literal["bf16", "fp16", "fp8", "fp4"] = "bf16"
    mfu: Annotated[float, Field(ge=0.01, le=1)] | None = 0.4
    """Share of the dense peak at that precision that is reached while computing, with full bandwidth between pods.

    "auto" becomes None: it is then worked out from the model, the batch and the fabric.
    """
    gpus: Annotated[int, Field(ge=1, le=100_000_000)] | None = None
    deadline_days: Positive | None = None
    batch_tokens: Count = 16e6
    checkpoint_s: Positive = 30
    """The time in which storage is to take a checkpoint."""

    @field_validator("mfu", mode="before")
    @classmethod
    def _auto(cls, given: Any) -> Any:
        return None if given == "auto" else given

    @model_validator(mode="after")
    def _sized(self) -> Self:
        if not (self.gpus or self.deadline_days):
            raise ValueError("give a count of GPUs (--gpus) or a deadline (--deadline-days).")
        if (self.active_params or 0) > self.params:
            raise ValueError("active_params cannot exceed params.")
        return self

    @property
    def flop(self) -> float:
        return 6.0 * (self.active_params or self.params) * self.tokens


def _mean_repair_days(faults: Faults) -> float:
    quantiles, hours = np.array(faults.repair_hours).T
    return float(np.exp(np.interp((np.arange(10_000) + 0.5) / 10_000, quantiles, np.log(hours))).mean()) / 24.0


@dataclass(frozen=True)
class Sized:
    """A run on a given count of GPUs: its site, its figures and its limits."""

    site: Site
    figures: dict[str, Any]
    limits: list[Limit]
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Sizer:
    """Sizes a run whose GPUs work at `gpu_c`, which bears on how often they fail, and at `speed` under any cap."""

    run: Training
    building: Building
    gpu_c: float
    speed: float

    def _failures_per_server_day(self, faults: Faults, days: float) -> tuple[float, float]:
        """Return all failures in the middle of the run, and those that need a repair."""
        heat = heat_hazard_factor(self.gpu_c, faults.heat_reference_c, faults.heat_doubling_k)
        wear = 1.0 + faults.wear_per_year * (faults.age_years + min(days, LONGEST_DAYS) / 730.0)
        rate = faults.servers * wear * faults.per_1000_server_days / 1e3 / sum(c.weight for c in faults.causes.values())
        rates = [(rate * c.weight * (heat if c.heat else 1.0), c.repair) for c in faults.causes.values()]
        return sum(rate for rate, _ in rates), sum(rate for rate, repair in rates if repair)

    def _storage(self, days: float) -> list[dict[str, Any]]:
        saved_gb, data_gb = SAVED_BYTES * self.run.params / 1e9, TOKEN_BYTES * self.run.tokens / 1e9
        tiers = (
            ("checkpoints", CHECKPOINTS_KEPT * saved_gb, saved_gb / self.run.checkpoint_s),
            ("tokens", data_gb, data_gb / days / DAY_S),
            ("archive", math.ceil(min(days, LONGEST_DAYS)) * saved_gb, saved_gb / 3600.0),
        )
        return [{"tier": tier, "tb": gb / 1e3, "gb_per_s": rate} for tier, gb, rate in tiers]

    def _limits(self, gpus: int, step_s: float) -> list[Limit]:
        run, gpu, server = self.run, self.building.accelerator, self.building.server
        room_gb = STATE_SHARE * gpu.memory_gb
        # A replica of the model is spread over whole servers: as few as hold its weights and gradients.
        replica = server.gpus * math.ceil(2 * HALF_BYTES * run.params / 1e9 / room_gb / server.gpus)
        sent_gbit = 8 * 2 * HALF_BYTES * run.params / 1e9 / replica * max(1.0 - replica / gpus, 0.0)
        more = f"It needs at least {math.ceil(STATE_BYTES * run.params / 1e9 / room_gb):,} such GPUs."
        faster = "Use fewer GPUs, a larger --batch-tokens or faster links."
        return [
            Limit(
                "memory", "a GPU's part of the model state", STATE_BYTES * run.params / 1e9 / gpus, room_gb, "GB", more
            ),
            Limit(
                "network", "a step's gradient exchange", sent_gbit / self.building.link_gbit_per_s, step_s, "s", faster
            ),
        ]

    def _efficiency(self, gpus: int) -> dict[str, Any]:
        run = self.run
        if run.mfu:
            return {"mfu": run.mfu}
        active = run.active_params or run.params
        step = fastest_step(run.params, active, run.precision, run.batch_tokens, gpus, self.building)
        return {"mfu": step.mfu, "mfu_error": shipped()[1], "step": step.described()}

    def _doubts(self, gpus: int) -> list[str]:
        """Return what to bear in mind about an MFU that was worked out."""
        run, measured = self.run, shipped()[1]
        active = run.active_params or run.params
        unlike = {
            f"more than {FITTED_GPUS} GPUs": gpus > FITTED_GPUS,
            "this size of model": not FITTED_PARAMS[0] <= run.params <= FITTED_PARAMS[1],
            "this GPU": self.building.server.accelerator != "h100",
            "experts, whose own exchange is left out": active < run.params,
            run.precision: run.precision not in ("bf16", "fp16"),
        }
        doubts = []
        if beyond := [name for name, applies in unlike.items() if applies]:
            doubts.append(
                f"The MFU was not fitted for {'; '.join(beyond)}. It may be off by more than its usual "
                f"{measured['mean_share']:.0%}."
            )
        if (share := attention_share(run.params, active)) > 0.05:
            doubts.append(
                "A measured MFU counts attention's own FLOP, which the days leave out. With sequences of 4,096 tokens "
                f"they add about {share:.0%}."
            )
        return doubts

    def on(self, gpus: int) -> Sized:
        """Size the run for a count of GPUs, whether or not it is within its limits."""
        run, building, server = self.run, self.building, self.building.server
        efficiency = self._efficiency(gpus)
        compute_s = run.flop / (gpus * efficiency["mfu"] * peak_flop_per_s(building.accelerator, run.precision))
        step_s, days = compute_s / self.speed * min(run.batch_tokens / run.tokens, 1.0), compute_s / self.speed / DAY_S
        servers, storage = math.ceil(gpus / server.gpus), self._storage(days)
        bare = building.site(servers, {"faults.servers": True})
        failures, repairs = (servers * rate for rate in self._failures_per_server_day(bare.faults, days))
        in_repair = repairs * _mean_repair_days(bare.faults)
        spares = int(scipy.stats.poisson.ppf(SPARES_SUFFICE, in_repair))
        pod_servers = (bare.network.racks_per_pod or servers) * bare.racks[0].per_rack
        pods = math.ceil(servers / pod_servers)
        pod_gbit_per_s = pod_servers * server.gpus * building.link_gbit_per_s
        between_s = 8 * 2 * HALF_BYTES * run.params / 1e9 * (1.0 - 1.0 / pods) / pod_gbit_per_s
        storage_kw = sum(STORAGE_KW_PER_GB_S * tier["gb_per_s"] + STORAGE_KW_PER_TB * tier["tb"] for tier in storage)
        keys = {
            "name": f"training-{gpus}-{server.accelerator}",
            "description": (
                f"Planned for {run.params / 1e9:,.4g} billion parameters and {run.tokens / 1e9:,.0f} billion tokens"
            ),
            "workload.training_gpus": gpus,
            "faults.servers": True,
            "faults.checkpoint_gb_per_gpu": SAVED_BYTES * run.params / 1e9 / gpus,
            "network.storage_gb_per_s": storage[0]["gb_per_s"],
            "network.storage_kw": storage_kw,
            "network.cross_pod_share": min(between_s / step_s, 1.0),
        }
        site = building.site(
            servers + spares, {k: float(f"{v:.4g}") if isinstance(v, float) else v for k, v in keys.items()}
        )

        faults, network = site.faults, site.network
        write_s = checkpoint_write_s(
            faults.checkpoint_pause_s, faults.checkpoint_gb_per_gpu / network.storage_gb_per_s, gpus
        )
        mtbf_s = DAY_S / failures if failures else math.inf
        interval_s = 60.0 * (faults.checkpoint_minutes or 0.0) or daly_interval_s(write_s, mtbf_s)
        goodput = expected_goodput(interval_s, write_s, 60.0 * faults.restart_minutes, mtbf_s) if failures else 1.0
        slowdown = cross_pod_slowdown(network.cross_pod_share, network.oversubscription)
        total_days = days * slowdown / max(goodput, 1e-30)
        storage = self._storage(total_days)
        storage[0]["gb_per_s"] = network.storage_gb_per_s
        figures = {
            "flop": run.flop,
            "gpus": gpus,
            **efficiency,
            "compute_days": compute_s / DAY_S,
            "capped_speed": self.speed,
            "compute_gpu_hours": gpus * compute_s / 3600.0,
            "network_slowdown": slowdown,
            "goodput": goodput,
            "days": total_days,
            "gpu_hours": gpus * 24.0 * total_days,
            "failures": failures * total_days,
            "checkpoint_s": write_s,
            "checkpoint_minutes": interval_s / 60.0 if failures else None,
            "spare_servers": spares,
            "servers_in_repair": in_repair,
            "storage": storage,
        }
        return Sized(site, figures, self._limits(gpus, step_s), [] if run.mfu else self._doubts(gpus))

    def _for_deadline(self, deadline: float) -> Sized:
        each = self.building.server.gpus

        def on(servers: int) -> Sized:
            return self.on(servers * each)

        def stopped(servers: int) -> bool:
            """Past some count the network gives out, or failures take more time than further GPUs save."""
            here, later = on(servers), on(math.ceil(1.01 * servers))
            return not later.limits[1].holds or later.figures["days"] >= here.figures["days"]

        most = int(0.9 * MAX_SERVERS)
        least = math.ceil(self._limits(each, 1.0)[0].share - 1e-9)
        if least > most:
            enforce(self._limits(most * each, 1.0)[:1], "No site holds this model")
        counts = range(least, most)
        counts = counts[: bisect_left(counts, True, key=stopped) + 1] or range(most, most + 1)
        if (fastest := on(counts[-1])).figures["days"] <= deadline:
            found = counts[bisect_left(counts, True, key=lambda n: on(n).figures["days"] <= deadline)]
            # A further pod slows the run, so a count that fills fewer pods may do as well.
            pod = (fastest.site.network.racks_per_pod or found) * fastest.site.racks[0].per_rack
            while (full := (found - 1) // pod * pod) >= least and on(full).figures["days"] <= deadline:
                found = least + bisect_left(range(least, full), True, key=lambda n: on(n).figures["days"] <= deadline)
            return on(found)
        if counts[-1] >= most - 1:
            why = f"The space limit stops it: a site holds {MAX_SERVERS:,} servers with its spares."
        elif (later := on(math.ceil(1.01 * counts[-1]))).figures["compute_days"] > 0.995 * fastest.figures[
            "compute_days"
        ]:
            why = "The batch stops it: more GPUs would each have too little of it to work on. Raise --batch-tokens."
        elif later.limits[1].holds:
            why = "Failures stop it: more GPUs would lose more time to restarts than they save."
        else:
            why = (
                "The network limit stops it: with more GPUs, exchanging gradients would take longer than computing "
                "them. Raise --batch-tokens or --link-gbit-per-s."
            )
        raise ConfigError(
            f"No count of GPUs meets a deadline of {counted(deadline, 'day')}. The fastest is "
            f"{fastest.figures['days']:,.1f} days, on {fastest.figures['gpus']:,}. {why}"
        )

    def best(self) -> Sized:
        """Size the run for its GPUs, or for the fewest whole servers that meet its deadline."""
        run = self.run
        sized = self.on(run.gpus) if run.gpus else self._for_deadline(min(run.deadline_days or 0.0, LONGEST_DAYS))
        enforce(sized.limits, f"This run does not fit {sized.figures['gpus']:,} GPUs")
        if sized.figures["days"] > min(run.deadline_days or math.inf, LONGEST_DAYS):
            raise ConfigError(
                f"On {sized.figures['gpus']:,} GPUs this run takes {sized.figures['days']:,.1f} days, "
                f"over the limit of "
                f"{min(run.deadline_days or math.inf, LONGEST_DAYS):g}. Give --deadline-days alone to find the count."
            )
        return sized
