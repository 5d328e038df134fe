"""The engine's event log in plain words."""

from itertools import groupby
from typing import Any

from racktwin.twin.engine import constants
from racktwin.twin.twin import Twin
from racktwin.wording import counted

_WORDS = {
    constants.UNIT_DOWN: ("unit_down", "{units} out"),
    constants.UNIT_UP: ("unit_up", "{units} back"),
    constants.UNIT_TRIPPED: ("tripped", "{units} tripped on overload"),
    constants.OVERLOADED: ("overloaded", "{units} overloaded, at {value:.0%} of rating"),
    constants.BREAKER_TRIPPED: ("breaker_tripped", "the breaker tripped on {racks}, at {value:.0%} of its rating"),
    constants.BREAKER_RESET: ("breaker_reset", "the breaker was reset on {racks}"),
    constants.NO_START: ("no_start", "{units} failed on demand"),
    constants.ON_BATTERY: ("on_battery", "{sides} on battery"),
    constants.ON_GENERATOR: ("on_generator", "{sides} on generator, with the battery at {value:.0%}"),
    constants.ON_MAINS: ("on_mains", "{sides} on the utility again"),
    constants.BATTERY_EMPTY: ("battery_empty", "{sides} out of battery"),
    constants.FUEL_OUT: ("fuel_out", "{sides} out of fuel"),
    constants.RACKS_DARK: ("load_lost", "racks that drew {value:,.0f} kW lost power"),
    constants.RACKS_LIVE: ("load_back", "racks have power again, and their servers boot"),
    constants.COOLING_DARK: ("cooling_stopped", "cooling that is not on UPS stopped"),
    constants.COOLING_LIVE: ("cooling_started", "pumps and fans run again; chillers begin their restart"),
    constants.CHILLERS_READY: ("chillers_ready", "chillers restarted"),
    constants.THROTTLING: ("throttling", "GPUs throttle in {server_count}"),
    constants.THROTTLING_ENDS: ("throttling_ends", "throttling ended"),
    constants.THERMAL_SHUTDOWN: ("thermal_shutdown", "{server_count} shut down from heat"),
    constants.SHARED_SHUTDOWN: ("network_shutdown", "network and storage of {total:,.0f} kW shut down from heat"),
    constants.SHARED_BACK: ("network_back", "network and storage of {total:,.0f} kW run again"),
    constants.SERVER_FAILED: ("server_failed", "{servers} failed: {cause}"),
    constants.SERVER_OUT: ("server_out", "{servers} out"),
    constants.SERVER_BACK: ("server_back", "{servers} back, booting"),
    constants.LINKS_CHANGED: ("links_changed", "{links}: {value:.0%} of the bandwidth works"),
    constants.JOB_STOPPED: ("job_stopped", "{jobs} stopped, losing {total:,.1f} GPU-hours since the last checkpoint"),
    constants.CAP_ON: ("emergency_cap", "GPUs capped at {value:.0%} of TDP to stretch the battery"),
    constants.CAP_OFF: ("emergency_cap_ends", "emergency cap lifted"),
}


def _listed(names: list[str], plural: str) -> str:
    return ", ".join(names) if len(names) <= 4 else f"{len(names):,} {plural}"


def timeline(twin: Twin, since_s: float = 0.0) -> list[dict[str, Any]]:
    """Return the first world's events, timed from `since_s`. Alike events at one moment are told as one."""
    count, log = int(twin.state.clock["log_length"][0]), twin.state.log[0]
    names, causes, events = twin.design.unit_names, list(twin.site.faults.causes), []
    ids, two_sides = twin.inputs.jobs["id"].to_numpy(), len(twin.design.sides) > 1
    links = twin.design.topology.link_names if twin.design.topology else []
    rows = sorted(log[:count][["time_s", "what", "subject", "value"]].tolist(), key=lambda row: row[0])
    for time_s, moment in groupby(rows, key=lambda row: row[0]):
        alike: dict[tuple[int, float], list[tuple[int, float]]] = {}
        for _, what, subject, value in moment:
            alike.setdefault((what, value if what == constants.LINKS_CHANGED else 0.0), []).append((subject, value))
        for (what, _), entries in alike.items():
            (event, words), subjects, value = _WORDS[what], [subject for subject, _ in entries], entries[0][1]
            text = words.format(
                subject=subjects[0],
                server_count=counted(subjects[0], "server"),
                value=value,
                total=sum(value for _, value in entries),
                units=_listed([names[unit] for unit in subjects], "units") if "{units}" in words else "",
                jobs=_listed([f"job {ids[job]}" for job in subjects], "jobs") if "{jobs}" in words else "",
                links=_listed([links[link] for link in subjects], "links") if "{links}" in words else "",
                servers=_listed([f"server-{server + 1}" for server in subjects], "servers"),
                racks=_listed([f"rack {rack + 1}" for rack in subjects], "racks"),
                sides=f"side {'AB'[subjects[0] % 2]}" if two_sides and len(subjects) == 1 else "the site",
                cause=causes[int(value)] if what == constants.SERVER_FAILED else "",
            )
            events.append({"time_s": round(time_s - since_s, 3), "event": event, "text": text})
    if count > len(log):
        events.append(
            {
                "time_s": events[-1]["time_s"],
                "event": "log_full",
                "text": f"{count - len(log):,} later events were not kept",
            }
        )
    return events
