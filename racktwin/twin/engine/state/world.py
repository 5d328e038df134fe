"""Every array that the engine touches, each declared once. Allocating, resetting and copying follow from this.

`Twin.state` is a batch: a `World` whose arrays have a leading axis of worlds, but for those that all worlds share.
Kernels work on one world's view of it, which `world_of` makes.
"""

import math
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from racktwin.jit import view_maker
from racktwin.jit.records import Array, Record, Records
from racktwin.twin.codes import MAX_GPUS
from racktwin.twin.engine.constants import CLASSES, INDEX_ROWS, POWER_W
from racktwin.twin.engine.state.billing import Bess, Billing, BillingCell
from racktwin.twin.engine.state.fabric import Fabric, Flow, Switch, Traffic
from racktwin.twin.engine.state.inputs import Clock, Conditions, Control, Exogenous
from racktwin.twin.engine.state.jobs import (
    Access,
    Allocation,
    CapResponse,
    Completion,
    Inference,
    JobClass,
    Jobs,
    Queue,
    QueuedJob,
    RankedServer,
    RemoteJob,
    RunningJob,
    Scheduler,
    SubmittedJob,
    User,
)
from racktwin.twin.engine.state.meter import EndedUsage, JobLedger, LogEntry, Meter, ServerLedger, TeamLedger
from racktwin.twin.engine.state.power import Feed, Power, Side
from racktwin.twin.engine.state.reliability import Faults, ScheduledFault, Unit
from racktwin.twin.engine.state.servers import Cluster, NodeSet, Pool, Server
from racktwin.twin.engine.state.thermal import Hall, Loop, ServerGroup, Thermal

CACHE_LINE = 64

RESTORED = "restored"
"""One for each world, which a reset restores and a look-ahead copies."""
BUFFER = "buffer"
"""One for each world. A count elsewhere says how much is in use, so it needs no reset."""
BY_STEP = "by step"
"""One for each world and step."""
SHARED = "shared"
"""One for all worlds, which no step changes."""
SCRATCH = "scratch"
"""Needed only while a world takes a step, so there is one for each thread."""


class Kept(NamedTuple):
    """How an array is kept. A name in `shape` is one of `initial_state.array_sizes`; `dtype` is for plain numbers."""

    how: str
    shape: tuple[int | str, ...] = ()
    dtype: Any = np.float64


class World(NamedTuple):
    """One world of a site. `load`, `chip` and the like have a column for each server, so that loops can use SIMD."""

    clock: Annotated[Clock, Kept(RESTORED)]
    conditions: Annotated[Conditions, Kept(RESTORED)]
    control: Annotated[Control, Kept(RESTORED)]
    exogenous: Annotated[Records[Exogenous], Kept(SHARED, (0,))]
    control_schedule: Annotated[Records[Control], Kept(SHARED, (0,))]
    """Controls for each step of a replay."""

    sched: Annotated[Scheduler, Kept(RESTORED)]
    jobs: Annotated[Jobs, Kept(RESTORED)]
    inference: Annotated[Inference, Kept(RESTORED)]
    trace: Annotated[Records[SubmittedJob], Kept(SHARED, (0,))]
    cap_response: Annotated[Records[CapResponse], Kept(SHARED, (0,))]
    """A row for each job of the trace; empty unless some have a workload."""
    access: Annotated[Records[Access], Kept(SHARED, (0, 0))]
    """By a job's constraint, and by node set."""
    user: Annotated[Records[User], Kept(RESTORED, ("users",))]
    """Empty unless the site has limits or fair share."""
    queues: Annotated[Records[Queue], Kept(RESTORED, ("queues",))]
    inbox: Annotated[Records[RemoteJob], Kept(BUFFER, ("inbox",))]
    queue: Annotated[Records[QueuedJob], Kept(BUFFER, ("queue",))]
    """The rings of all queues."""
    running: Annotated[Records[RunningJob], Kept(BUFFER, ("runs",))]
    end_s: Annotated[Array, Kept(BUFFER, ("runs",))]
    """When each run ends at its present speed; infinity in a free slot."""
    job_class: Annotated[Records[JobClass], Kept(RESTORED, (CLASSES,))]
    run_class: Annotated[Array, Kept(BUFFER, ("runs",), np.int8)]
    """Each run's row in `job_class`. This and the next two hold only while `Jobs.classed` is set."""
    class_gpus: Annotated[Array, Kept(RESTORED, ("servers",), np.uint32)]
    """Each server's GPUs in each class."""
    own_load: Annotated[Array, Kept(RESTORED, (3, "servers"), np.float32)]
    allocation: Annotated[Records[Allocation], Kept(BUFFER, ("allocations",))]
    completion: Annotated[Records[Completion], Kept(BUFFER, ("completions",))]
    """A binary heap, with the first to end on top."""

    cluster: Annotated[Cluster, Kept(RESTORED)]
    pool: Annotated[Records[Pool], Kept(RESTORED, ("pools",))]
    node_set: Annotated[Records[NodeSet], Kept(RESTORED, ("node_sets",))]
    server: Annotated[Records[Server], Kept(RESTORED, ("servers",))]
    free_index: Annotated[Array, Kept(RESTORED, (INDEX_ROWS, "index_words"), np.int64)]
    """A bit for each server, in the rows that match its free GPUs."""
    all_free_s: Annotated[Array, Kept(RESTORED, ("large_site_words",))]
    """At a large site, no server in each word of `free_index` is sure to be wholly free before this; 0 if unknown."""
    load: Annotated[Array, Kept(RESTORED, (POWER_W + 1, "servers"), np.float32)]
    """Each server's mean load in the step; rows ON to POWER_W."""
    ranked: Annotated[Records[RankedServer], Kept(SCRATCH, ("servers",))]
    marked: Annotated[Array, Kept(SCRATCH, ("index_words",), np.int64)]
    """A bit for each server whose GPUs' draw has changed, until `refresh_marked`."""
    marked_runs: Annotated[Array, Kept(SCRATCH, ("run_words",), np.int64)]
    """A bit for each run that is about to be stopped."""
    coolest_c: Annotated[Array, Kept(SCRATCH, ("large_site_words",))]
    """At a large site, the coolest server with a free GPU in each word of `free_index`; minus infinity if unknown."""
    holder: Annotated[Array, Kept(SCRATCH, ("servers", MAX_GPUS), np.int32)]
    """While jobs are pre-empted, the run that holds each GPU."""

    # These six are empty unless the site describes a fabric.
    fabric: Annotated[Records[Fabric], Kept(RESTORED, ("fabrics",))]
    """Just one."""
    switch: Annotated[Records[Switch], Kept(RESTORED, ("switches",))]
    flow: Annotated[Records[Flow], Kept(BUFFER, ("flows",))]
    switch_of: Annotated[Array, Kept(SHARED, (0,), np.int64)]
    """Each GPU server's domain."""
    traffic: Annotated[Records[Traffic], Kept(SHARED, (0,))]
    """A row for each job of the trace."""
    recorded_server: Annotated[Array, Kept(SHARED, (0,), np.int64)]

    thermal: Annotated[Thermal, Kept(RESTORED)]
    group: Annotated[Records[ServerGroup], Kept(RESTORED, ("groups",))]
    hall: Annotated[Records[Hall], Kept(RESTORED, ("halls",))]
    loop: Annotated[Records[Loop], Kept(RESTORED, (2,))]
    """COLD and WARM."""
    chip: Annotated[Array, Kept(RESTORED, (2, "servers"))]
    """Each server's GPU temperatures; rows GPU_C and MEAN_C."""
    warmth: Annotated[Array, Kept(SHARED, ("servers",))]
    """How much of the recirculated heat reaches each server, by where it stands; see `Layout.warmth_of`."""
    thermal_scratch: Annotated[Array, Kept(SCRATCH, (3, "servers"))]
    """Rows GPU_WAS_C, MEAN_WAS_C and THROTTLE."""

    power: Annotated[Power, Kept(RESTORED)]
    side: Annotated[Records[Side], Kept(RESTORED, ("sides",))]
    feed: Annotated[Records[Feed], Kept(RESTORED, ("feeds",))]
    """Racks, and then PDU blocks."""
    rack_of: Annotated[Array, Kept(SHARED, ("servers",), np.int64)]
    bess: Annotated[Bess, Kept(RESTORED)]
    billing: Annotated[Billing, Kept(RESTORED)]
    billing_cell: Annotated[Records[BillingCell], Kept(SHARED, (0,))]
    """A row for each of `exogenous`; empty without a battery, solar or a tariff."""

    faults: Annotated[Faults, Kept(RESTORED)]
    unit: Annotated[Records[Unit], Kept(RESTORED, ("units",))]
    fault_schedule: Annotated[Records[ScheduledFault], Kept(SHARED, (0,))]

    meter: Annotated[Meter, Kept(BY_STEP)]
    team: Annotated[Records[TeamLedger], Kept(RESTORED, ("teams",))]
    """Empty unless the twin records teams."""
    # These four are empty unless the twin records.
    ledger: Annotated[Records[JobLedger], Kept(RESTORED, ("ledger",))]
    server_ledger: Annotated[Records[ServerLedger], Kept(RESTORED, ("server_ledger",))]
    usage: Annotated[Records[EndedUsage], Kept(BUFFER, ("usage",))]
    log: Annotated[Records[LogEntry], Kept(BUFFER, ("log",))]


Batch = Any
"""A `World` that holds many worlds' arrays."""

KEPT: dict[str, Kept] = {name: get_args(hint)[1] for name, hint in World.__annotations__.items()}
RECORDS: dict[str, type[Record]] = {
    name: (get_args(kind) or (kind,))[0]
    for name, hint in World.__annotations__.items()
    if (kind := get_args(hint)[0]) is not Array
}

OF_A_WORLD = [name for name, kept in KEPT.items() if kept.how not in (SHARED, SCRATCH)]
"""The arrays that have a leading axis of worlds."""

_INDEXED = {RESTORED: "[i]", BUFFER: "[i]", BY_STEP: "[i, k]", SHARED: "", SCRATCH: ""}
world_of = view_maker(World, {name: _INDEXED[kept.how] for name, kept in KEPT.items()})
"""In a kernel, `world_of(batch, i, k)` is world i, with the meter of its step k."""


def _layout(name: str, sizes: Mapping[str, int]) -> tuple[tuple[int, ...], np.dtype]:
    shape = tuple(sizes[size] if isinstance(size, str) else size for size in KEPT[name].shape)
    return shape, RECORDS[name].dtype if name in RECORDS else np.dtype(KEPT[name].dtype)


def restored_arrays(sizes: Mapping[str, int]) -> dict[str, NDArray]:
    """Return one world's RESTORED arrays, with every field at its declared initial value."""
    layouts = {name: _layout(name, sizes) for name, kept in KEPT.items() if kept.how == RESTORED}
    return {name: RECORDS[name].array(one[0]) if name in RECORDS else np.zeros(*one) for name, one in layouts.items()}


def part_of(batch: Batch, worlds: slice) -> Batch:
    """Return some worlds of a batch as a batch that views them, with scratch arrays of its own."""
    scratch = {name: np.zeros_like(getattr(batch, name)) for name, kept in KEPT.items() if kept.how == SCRATCH}
    return batch._replace(**scratch, **{name: getattr(batch, name)[worlds] for name in OF_A_WORLD})


def new_batch(worlds: int, sizes: Mapping[str, int], **shared: NDArray) -> Batch:
    """Return a batch of zeroed worlds, with those SHARED arrays that are given.

    Arrays start on cache lines, in one allocation that can use huge pages.
    """
    leading = {RESTORED: (worlds,), BUFFER: (worlds,), BY_STEP: (worlds, 1), SHARED: (), SCRATCH: ()}
    layouts = {name: _layout(name, sizes) for name in KEPT if name not in shared}
    shapes = {name: leading[KEPT[name].how] + shape for name, (shape, _) in layouts.items()}
    lengths = {name: math.prod(shapes[name]) * dtype.itemsize for name, (_, dtype) in layouts.items()}
    block = np.zeros(sum(lengths.values()) + CACHE_LINE * len(lengths), np.uint8)
    arrays: dict[str, Any] = dict(shared)
    at = 0
    for name, (_, dtype) in layouts.items():
        at += -(block.ctypes.data + at) % CACHE_LINE
        arrays[name] = block[at : at + lengths[name]].view(dtype).reshape(shapes[name])
        at += lengths[name]
    return World(**arrays)
