"""The fabric: a tree of switches, and what jobs send through it.

Bandwidth is counted in GPU links, since each GPU has one link to its leaf and all are alike.
"""

from racktwin.jit.records import Float32, Int8, Int32, Record, parameter, scratch, state


class Fabric(Record):
    """The whole tree. `World.switch` holds its domains, leaves and pods, and last the core."""

    first_leaf: int = parameter("index", "The first leaf's row in `World.switch`")
    first_pod: int = parameter("index", "The first pod's")

    flows: int = state("count", "Entries in `World.flow`")
    counted_s: float = state("s", "Up to when the switches' sums are counted")


class Switch(Record):
    """A domain, a leaf, a pod's spines together, or the core; and all its links to the level above as one."""

    parent: Int32 = parameter("index", "The switch above it")
    first_child: Int32 = parameter("index", "The first switch below it")
    end_child: Int32 = parameter("index", "One past the last")
    nvlink_servers: Int32 = parameter("servers", "Those of a domain whose GPUs share NVLink; else 0")
    nvlink_time: Float32 = parameter("share", "The time that traffic takes there, over that on the fabric")
    capacity: float = parameter("GPU links", "Of its uplinks, with none out")

    working: float = state("share", "What faults leave of that", initial=1)
    offered: float = state("GPU links", "What jobs would send over them at full speed")
    saturated: Int8 = state("flag", "Whether they are what holds some job back")
    saturated_s: float = state("s", "For how long they have been")
    offered_s: float = state("GPU links·s", "`offered`, integrated over time")
    most_offered: float = state("GPU links", "The highest that it has been")
    below: Int32 = state("servers", "While a job is placed, its own or its candidates below this switch; else 0")
    taken: Int32 = state("servers", "Those of them that are chosen; else 0")

    left: float = scratch("GPU links", "Capacity that is not yet shared out")
    unserved: float = scratch("GPU links", "The flows that have no share yet")
    first_flow: Int32 = scratch("index", "The first flow over its uplinks")
    next_overloaded: Int32 = scratch("index", "The next switch that is offered more than it can carry")


class Flow(Record):
    """What one run sends over one switch's uplinks. A run's flows stand together."""

    run: Int32 = state("index", "Its row in `World.running`")
    switch: Int32 = state("index", "Its row in `World.switch`")
    links: Float32 = state("GPU links", "What it sends at full speed")
    best_time: Float32 = state("share", "The run's step on the best servers for it, over that at full bandwidth")
    rate: float = state("share", "What the run gets of its full bandwidth, on this link and on all others")

    first: Int32 = scratch("index", "The run's first flow")
    next: Int32 = scratch("index", "The next flow over the same uplinks")


class Traffic(Record):
    """What a job of the trace sends when it has several servers."""

    network_share: Float32 = parameter("share", "Of each step, the time spent on the fabric at full bandwidth")
    all_to_all_share: Float32 = parameter("share", "The part of that in which each GPU sends to all others")
    first_server: Int32 = parameter("index", "Where its servers begin in `World.recorded_server`")
    servers: Int32 = parameter("servers", "How many it is known to run on; 0 leaves the choice to the scheduler")
