"""Faults: naming a site's units, turning names and times into the engine's plan, and ruling out trips."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from numpy.typing import NDArray

from racktwin.errors import ConfigError, suggest
from racktwin.twin import codes, fabric_faults
from racktwin.twin.engine.state.reliability import ScheduledFault
from racktwin.twin.engine.state.world import Batch
from racktwin.twin.site.sizing import Design

_ALIASES = {"ats": "switch", "transfer-switch": "switch"}


@dataclass(frozen=True)
class Fault:
    """Units out of action, by failure or for maintenance. Add one with `Inputs.with_faults`.

    Attributes:
        fail: A kind (`ups`), a bank (`warm-chiller`), either with a count (`ups:2`, `pump:all`), one unit (`ups-b-1`,
            `server-17`), or a whole side of the power chain (`side:a`). A bare `utility` is an outage of every feed;
            any other bare kind is one unit. A fabric has the kinds `leaf`, `uplink`, `spine` and `core`.
        at_s: When it begins, in seconds from the start of the inputs.
        minutes: How long it lasts; by default for ever.
    """

    fail: str
    at_s: float = 0.0
    minutes: float = math.inf


def inventory(design: Design) -> str:
    """List what a site has, in the names that a fault takes."""
    banks = [f"{bank.name} ({bank.installed})" for bank in design.banks]
    banks += [f"{kind} ({count})" for kind, count in _numbered_kinds(design).items()]
    return f"{design.site.name} has: {', '.join(banks)}."


def _numbered_kinds(design: Design) -> dict[str, int]:
    """Return the counts of the kinds whose units have a number and no name of their own."""
    return {"server": design.layout.servers} | (fabric_faults.unit_counts(design.topology) if design.topology else {})


def _candidates(design: Design) -> dict[str, list[int]]:
    """Return the units that each name covers. The numbering goes through the plant, the servers and the fabric."""
    named: dict[str, list[int]] = {}
    first = 0
    for bank in design.banks:
        units = list(range(first, first + bank.installed))
        for name in {codes.UNIT_KINDS[bank.kind], bank.name.lower()}:
            named.setdefault(name, []).extend(units)
        named |= {name.lower(): [unit] for name, unit in zip(bank.unit_names, units, strict=True)}
        if bank.kind < codes.STAGES:
            named.setdefault("side-" + "ab"[bank.place], []).extend(units)
        first += bank.installed
    for kind, count in _numbered_kinds(design).items():
        named[kind], first = list(range(first, first + count)), first + count
    if design.topology and design.topology.fabric.leaves:
        named |= {
            f"leaf-{name.lower()}": [at] for name, at in zip(design.topology.leaf_names, named["leaf"], strict=True)
        }
    return named


def resolve(design: Design, text: str, taken: Iterable[int] = ()) -> list[int]:
    """Return the units that a fault names; a count skips those already `taken`."""
    named = _candidates(design)
    name, _, count = (part.strip() for part in text.lower().partition(":"))
    if name == "side":
        name, count = f"side-{count or 'a'}", "all"
    name = _ALIASES.get(name, name)
    kind, _, number = name.rpartition("-")
    if number.isdecimal() and 1 <= int(number) <= _numbered_kinds(design).get(kind, 0):
        named.setdefault(name, [named[kind][int(number) - 1]])
    if name not in named:
        near = suggest(name, named)
        raise ConfigError(f"Cannot fail {text!r}. {near + ' ' if near.startswith('Did') else ''}{inventory(design)}")
    if count == "all" or (not count and (name == "utility" or name.startswith("side-"))):
        return named[name]
    if count and (not count.isdecimal() or int(count) < 1):
        raise ConfigError(f"Cannot fail {text!r}: after the colon comes a count from 1, or 'all'.")
    out = set(taken)
    left = [unit for unit in named[name] if unit not in out or len(named[name]) == 1]
    if int(count or 1) > len(left):
        raise ConfigError(f"Cannot fail {text!r}: only {len(left)} left to fail. {inventory(design)}")
    return left[: int(count or 1)]


def plan(design: Design, faults: Iterable[Fault]) -> NDArray:
    """Return the engine's time-ordered list of units going out and coming back."""
    spans: list[tuple[float, float, int]] = []
    for fault in faults:
        if not (math.isfinite(fault.at_s) and fault.minutes > 0):
            raise ConfigError(f"Fault {fault.fail!r} needs a finite start and a positive length.")
        end_s = fault.at_s + 60.0 * fault.minutes
        overlapping = (unit for start, end, unit in spans if start < end_s and fault.at_s < end)
        spans += [(fault.at_s, end_s, unit) for unit in resolve(design, fault.fail, overlapping)]
    plant, events = len(design.unit_names), list[dict[str, float]]()
    fabric = plant + design.layout.servers
    if topology := design.topology:
        own = [(start_s, end_s, unit - fabric) for start_s, end_s, unit in spans if unit >= fabric]
        spans = [span for span in spans if span[2] < fabric]
        spans += [(start_s, end_s, plant + s) for start_s, end_s, s in fabric_faults.cut_off_servers(topology, own)]
        changes = fabric_faults.link_changes(topology, own)
        events += [{"time_s": time_s, "switch": n, "working": share, "change": 0} for time_s, n, share in changes]
    events += [
        {"time_s": time_s, "unit": unit if unit < plant else -1, "server": unit - plant, "change": change}
        for start_s, end_s, unit in spans
        for time_s, change in ((start_s, 1), (end_s, -1))
        if time_s < math.inf
    ]
    return ScheduledFault.from_rows(sorted(events, key=lambda event: (event["time_s"], -event["change"])))


def disable_trips(state: Batch) -> None:
    """Let the power chain and the racks' breakers carry any load, until the next reset."""
    state.side["overload_s"] = state.side["safe_pdu_w"] = state.power["guard_s"] = math.inf
    state.power["watches_feeds"] = 0
