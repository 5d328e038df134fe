"""A cluster's servers, from `scontrol show nodes`, `sinfo --json`, `kubectl get nodes -o json` or a spreadsheet."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from racktwin.errors import InputError, RacktwinError
from racktwin.storage import to_text
from racktwin.telemetry.measured.devices import first_column
from racktwin.telemetry.readers import slurm
from racktwin.telemetry.readers.detect import read_table
from racktwin.telemetry.readers.parsing.columns import Columns
from racktwin.telemetry.readers.parsing.files import parse_json, read_bytes
from racktwin.telemetry.readers.parsing.tables import Table
from racktwin.telemetry.readers.parsing.units import plain
from racktwin.telemetry.readers.parsing.values import as_text
from racktwin.twin.codes import MAX_GPUS
from racktwin.twin.site.from_nodes import NodeGroup

_GPU_RESOURCES = ("nvidia.com/gpu", "nvidia.com/gpu.shared", "amd.com/gpu", "habana.ai/gaudi", "google.com/tpu")
_MODEL_LABELS = ("nvidia.com/gpu.product", "amd.com/gpu.product-name", "cloud.google.com/gke-accelerator")
_COLUMNS = {
    "rack": "rack rack_name rack_id rack_no rack_number cabinet",
    "racks": "racks number_of_racks rack_count",
    "servers": "servers nodes server_count node_count number_of_servers number_of_nodes count quantity qty",
    "per_rack": "per_rack servers_per_rack nodes_per_rack",
    "node": "node hostname host node_name nodelist sn name",
    "gpus_each": "gpus_per_server gpus_per_node gpu_per_server gpu_per_node gpus_each",
    "gpus": "gpus gpu_count num_gpus number_of_gpus total_gpus gpus_per_rack",
    "model": "gpu_model gpu_type accelerator gres_type gres model server_type server_model server type",
    "cores": "cores cpus cores_per_server cores_per_node cpus_per_server cpus_per_node cpu_cores cpu_milli",
    "partitions": "partitions partition queue",
    "cooling": "cooling cooling_type",
    "hall": "hall room data_hall",
}
_NO_GPU = ("", "none", "cpu", "cpu_only", "no", "n_per_a", "null")


def _slurm_node(name: str, gres: str, cores: Any, partitions: Any, features: Any) -> Iterator[NodeGroup]:
    """Yield a node as one server for each type of GPU in it. MIG slices count as the GPUs that they are cut from."""
    listed = partitions.split(",") if isinstance(partitions, str) else partitions or ()
    own = tuple(sorted({text.rstrip("*") for text in listed} - {"", "(null)"}))
    hints = features if isinstance(features, str) else " ".join(features or ())
    node = NodeGroup((name,), 1, 0, cores=int(cores or 0) or None, partitions=own, hints=hints.replace("(null)", ""))
    devices, gpus, spelled = slurm.counts(gres or ""), Counter[str](), dict[str, str]()
    whole_types = [kind for kind in devices if slurm.mig_share(kind) == 1]
    for kind in sorted(devices, key=slurm.mig_share, reverse=True):
        # A bare profile such as 1g.10gb belongs to the node's other GPUs.
        base = slurm.without_mig(kind) or next(iter(whole_types), "")
        gpus[base] += round(28 * devices[kind] * slurm.mig_share(kind))
        spelled.setdefault(base, kind)
    for base, parts in gpus.items():
        yield replace(node, gpus=math.ceil(parts / 28), gpu_type=spelled[base], is_gres=True)
    if not gpus:
        yield node


def _from_scontrol(text: str) -> Iterator[NodeGroup]:
    for block in re.split(r"(?m)^[ \t]*(?=NodeName=)", text)[1:]:
        fields = dict(reversed(re.findall(r"(?<!\S)(\w+)=(\S*)", block)))
        cores = next((fields[key] for key in ("CPUEfctv", "CPUTot", "CPUs") if fields.get(key)), 0)
        features = fields.get("AvailableFeatures") or fields.get("Features", "")
        for name in slurm.expand_hosts(fields["NodeName"]) if "FUTURE" not in fields.get("State", "") else ():
            yield from _slurm_node(name, fields.get("Gres", ""), cores, fields.get("Partitions"), features)


def _from_sinfo(rows: list[Any]) -> Iterator[NodeGroup]:
    """From Slurm 23 a row is a partition's nodes in one state, so a node stands in several."""
    partitions: dict[str, list[str]] = {}
    for row in rows:
        for name in row["nodes"]["nodes"]:
            partitions.setdefault(name, []).append(row["partition"]["name"])
    for row in rows:
        names, cpus = row["nodes"]["nodes"], row["cpus"]
        for name in filter(partitions.__contains__, names):
            cores, features = cpus.get("maximum") or cpus["total"] // len(names), row.get("features", {}).get("total")
            yield from _slurm_node(name, row.get("gres", {}).get("total"), cores, partitions.pop(name), features)


def _from_kubernetes(node: dict[str, Any]) -> NodeGroup:
    labels, capacity = node["metadata"].get("labels", {}), node["status"]["capacity"]
    # With time slicing or MIG the capacity counts shares, and only the label counts GPUs.
    gpus = int(labels.get("nvidia.com/gpu.count") or sum(int(capacity.get(name, 0)) for name in _GPU_RESOURCES))
    model = next((labels[name] for name in _MODEL_LABELS if labels.get(name)), "")
    cores = math.ceil(float(str(capacity["cpu"]).replace("m", "e-3")))
    hints = " ".join(value for key, value in labels.items() if re.search(r"(?i)gpu|accelerator", key))
    model = re.sub(r"-(SHARED|MIG-.*)$", "", model) if gpus else ""
    return NodeGroup((node["metadata"]["name"],), 1, gpus, model, cores=cores, hints=hints)


def _from_json(document: Any, path: Path) -> tuple[str, list[NodeGroup]]:
    if document.get("errors"):
        raise InputError(f"{path}: Slurm reported errors, so this list may not be whole.")
    if "sinfo" in document:
        return "sinfo --json", list(_from_sinfo(document["sinfo"]))
    if "nodes" in document:
        return "Slurm's JSON", [
            group
            for node in document["nodes"]
            if "future" not in str(node.get("state")).lower()
            for group in _slurm_node(
                node["name"],
                node.get("gres"),
                node.get("effective_cpus") or node["cpus"],
                node.get("partitions"),
                node.get("features"),
            )
        ]
    return "kubectl get nodes", [_from_kubernetes(node) for node in document.get("items", [document])]


def _cooling(text: str, where: str) -> str:
    words = {"liquid": r"liquid|dlc|direct|cold_plate|water|immersion", "air": r"air|crah|crac"}
    found = (
        "rear-door"
        if re.search("door|rdhx", plain(text))
        else next((name for name in words if re.search(words[name], plain(text))), "")
    )
    if text and not found:
        raise InputError(f"{where}: {text!r} is not a kind of cooling. Write air, rear door or liquid.")
    return found


def _cells(table: Table) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return a sheet's columns under the names of `_COLUMNS`, with counts as numbers, and what each was called."""
    named = {key: column for key, names in _COLUMNS.items() if (column := first_column(table, names))}
    if column := first_column(table, "gpu"):
        counted = as_text(table.cells[column]).str.fullmatch(r"[\d.]*").all()
        named = named | {"model": column} if not counted else {"gpus": column} | named
    if not {"model", "gpus", "gpus_each"} & set(named):
        raise InputError(
            f"{table.path}: this is no node list. A table of racks needs the columns 'GPU model' and 'GPUs per "
            f"server', and may have Rack, Servers, Cores, Partitions, Cooling and Hall. "
            f"It has: {Columns(table).listing}."
        )
    cells = pd.DataFrame({key: as_text(table.cells[column]) for key, column in named.items()})
    for key in {"racks", "servers", "per_rack", "gpus_each", "gpus", "cores"} & set(named):
        cells[key] = Columns(table).raw_numbers(key, named[key]) / (1000 if plain(named[key]) == "cpu_milli" else 1)
        wrong = ~cells[key].between(0, 1e6) | ((cells[key] % 1 != 0) & (key != "cores"))
        if (wrong := wrong & ~as_text(table.cells[named[key]]).map(plain).isin(_NO_GPU)).any():
            raise InputError(f"{table.path}, line {wrong.idxmax()}: {named[key]!r} must be a whole number.")
    return cells, named


def _row(row: dict[str, Any], where: str, named: dict[str, str]) -> NodeGroup:
    def count(key: str) -> int:
        return math.ceil(row[key]) if pd.notna(row.get(key)) else 0

    names, model = tuple(slurm.expand_hosts(row.get("node", ""))), row.get("model", "")
    if "servers" in row and pd.isna(row["servers"]):
        raise InputError(f"{where}: {named['servers']!r} is empty. Write 0 for a rack without servers.")
    servers = count("servers") if "servers" in row else count("per_rack") or len(names) or 1
    per_rack = count("per_rack") or (servers if "racks" in row or ("rack" in row and "servers" in row) else 0)
    gpus, total = count("gpus_each") or count("gpus"), re.search("total|rack", plain(named.get("gpus", "")))
    if not count("gpus_each") and servers > 1 and (total or gpus > MAX_GPUS):
        if gpus % servers:
            raise InputError(f"{where}: {gpus} GPUs do not divide among {servers} servers. Give GPUs per server.")
        gpus //= servers
    if stated := re.match(r"(\d+) ?[x\u00d7]", model):
        gpus = gpus or int(stated[1])
    # With cores and no GPUs, a word in a column such as `Server type` is a CPU node's model.
    names_gpu = re.search("gpu|accelerator|gres", plain(named.get("model", ""))) or not count("cores")
    if not gpus and plain(model) not in _NO_GPU and names_gpu and pd.isna(row.get("gpus_each", row.get("gpus"))):
        raise InputError(f"{where}: how many GPUs has each server of {model!r}? Give GPUs per server, or 0.")
    in_racks = "servers" not in row or "per_rack" not in row
    servers *= count("racks") if "racks" in row and in_racks else 1
    partitions = tuple(sorted(set(re.findall(r"[^\s,;*]+", row.get("partitions", "")))))
    return NodeGroup(
        names if len(names) == servers else (), servers, gpus, model if gpus else "", cores=count("cores") or None,
        partitions=partitions, per_rack=per_rack or None, cooling=_cooling(row.get("cooling", ""), where),
        hall=row.get("hall", ""),
    )  # fmt: skip


def _from_table(table: Table) -> list[NodeGroup]:
    """A row is a rack or several with a count of their servers, or else one server."""
    cells, named = _cells(table)
    if "rack" in cells and not {"servers", "per_rack", "racks"} & set(cells):
        alike = cells.groupby([key for key in ("hall", "rack") if key in cells])["rack"].transform("size")
        return [
            replace(_row(row, f"{table.path}, line {at}", named), per_rack=int(alike[at]))
            for at, row in cells.to_dict("index").items()
        ]
    return [_row(row, f"{table.path}, line {at}", named) for at, row in cells.to_dict("index").items()]


def read_node_list(path: Path) -> tuple[str, list[NodeGroup]]:
    """Return what a file was recognised as, and its servers. Its content decides, and its name does not."""
    text = to_text(read_bytes(path)) or ""
    try:
        if text.lstrip().startswith("{"):
            form, groups = _from_json(parse_json(text, path), path)
        elif re.search(r"(?m)^\s*NodeName=", text):
            form, groups = "scontrol show nodes", list(_from_scontrol(text))
        else:
            form, groups = "a table", _from_table(read_table(path))
    except RacktwinError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
        raise InputError(
            f"{path}: this is not laid out as scontrol show nodes, sinfo --json or kubectl get nodes -o json write it "
            f"({error!r})."
        ) from None
    return form, [group for group in groups if group.servers]
