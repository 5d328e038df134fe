"""Which leaf and pod each host is under, from a table such as Lingjun's or from Slurm's topology.conf."""

import re
from collections import Counter
from pathlib import Path

import pandas as pd

from racktwin.errors import InputError
from racktwin.storage import to_text
from racktwin.telemetry.measured.devices import first_column
from racktwin.telemetry.readers.detect import read_table
from racktwin.telemetry.readers.parsing.columns import Columns
from racktwin.telemetry.readers.parsing.files import read_bytes
from racktwin.telemetry.readers.parsing.values import as_text
from racktwin.telemetry.readers.slurm import expand_hosts
from racktwin.twin import Site
from racktwin.twin.site.network_schema import Leaf

_COLUMNS = {
    "host": "host hostname host_name node node_name nodes nodelist server ip",
    "leaf": "leaf leaf_switch asw tor tor_switch switch",
    "pod": "pod psw spine spine_group",
}
_ONE_POD = "pod"


def _from_conf(text: str) -> list[tuple[str, str, str]]:
    """Leaves that have the same switches above them are one pod, which is named after the first of those."""
    lines = re.sub(r"\\\s*\n", "", re.sub(r"#.*", "", text)).splitlines()
    switches = [{key.lower(): value for key, value in re.findall(r"(\w+)=(\S+)", line)} for line in lines]
    switches = [switch for switch in switches if "switchname" in switch]
    above = {below: one["switchname"] for one in reversed(switches) for below in expand_hosts(one.get("switches", ""))}
    return [
        (host, one["switchname"], above.get(one["switchname"], _ONE_POD))
        for one in switches
        for host in expand_hosts(one.get("nodes", ""))
    ]


def _from_table(path: Path) -> list[tuple[str, str, str]]:
    table = read_table(path)
    named = {key: column for key, names in _COLUMNS.items() if (column := first_column(table, names))}
    if not {"host", "leaf"} <= set(named):
        raise InputError(
            f"{path}: this is no topology. A table needs the columns Host and Leaf, and may have Pod. "
            f"It has: {Columns(table).listing}."
        )
    cells = pd.DataFrame({key: as_text(table.cells[column]) for key, column in named.items()})
    for key, column in named.items():
        if (empty := cells[key] == "").any():
            raise InputError(f"{path}, line {empty.idxmax()}: {column!r} is empty.")
    rows = cells.to_dict("records")
    return [(host, row["leaf"], row.get("pod", _ONE_POD)) for row in rows for host in expand_hosts(row["host"])]


def read_topology(path: Path) -> pd.DataFrame:
    """Return a row for each host, in the file's order, with its `host`, `leaf` and `pod`.

    Where pods use the same names for their leaves, each leaf's name begins with its pod's.
    """
    text = to_text(read_bytes(path)) or ""
    rows = _from_conf(text) if re.search(r"(?im)^\s*SwitchName=", text) else _from_table(path)
    hosts = pd.DataFrame(list(dict.fromkeys(rows)), columns=list(_COLUMNS))
    if hosts.empty:
        raise InputError(f"{path}: it names no host.")
    for host, count in Counter(hosts["host"]).most_common(1):
        if count > 1:
            raise InputError(f"{path}: {host} is on {count} leaves. Give the switches of a server's rails one name.")
    if hosts.groupby("leaf")["pod"].nunique().max() > 1:
        hosts["leaf"] = hosts["pod"] + "/" + hosts["leaf"]
    return hosts


def server_numbers(site: Site) -> dict[str, int]:
    """Return the number in the fabric of each GPU server that `racks.nodes` names."""
    numbers, first = dict[str, int](), 1
    for racks in (racks for racks in site.racks if site.find("servers", racks.server).gpus):
        numbers |= dict(zip(expand_hosts(racks.nodes or ""), range(first, first + racks.servers), strict=False))
        first += racks.servers
    return numbers


def leaves_of(site: Site, hosts: pd.DataFrame, path: Path) -> list[Leaf]:
    """Put a site's GPU servers on a topology's leaves: by name where the site file has names, and else row by row."""
    servers = sum(racks.servers for racks in site.racks if site.find("servers", racks.server).gpus)
    if len(numbers := server_numbers(site)) == servers:
        known = set(hosts["host"])
        for missing in (name for name in numbers if name not in known):
            raise InputError(f"{path}: it does not say which leaf {missing} is on.")
        hosts = hosts[hosts["host"].isin(list(numbers))].assign(number=lambda own: own["host"].map(numbers))
    elif len(hosts) == servers:
        hosts = hosts.assign(number=range(1, servers + 1))
    else:
        raise InputError(
            f"{path}: it has {len(hosts):,} hosts, and the site has {servers:,} servers with GPUs but not all their "
            "names. Make the two equal, or name the servers in racks.nodes."
        )
    by_leaf = hosts.groupby(["pod", "leaf"], sort=False)["number"].agg(sorted)
    return [Leaf(name=leaf, pod=pod, servers=own) for (pod, leaf), own in by_leaf.items()]
