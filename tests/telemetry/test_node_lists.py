"""Site files from node lists, as Slurm, Kubernetes and spreadsheets write them."""

import json
import tomllib

import pytest

from racktwin.errors import RacktwinError
from racktwin.telemetry.readers.node_lists import read_node_list
from racktwin.telemetry.readers.slurm import fold_hosts
from racktwin.twin import Inputs, Site, simulate
from racktwin.twin.site.from_nodes import site_from_nodes
from racktwin.twin.site.layout import Layout

FIELDS = ("name", "gres", "cpus", "partitions")
NODES = [
    ("g1", "gpu:nvidia_a100-sxm4-80gb:4(S:0-1)", 64, ["gpu", "long"]),
    ("g2", "gpu:nvidia_a100-sxm4-80gb:4(S:0-1)", 64, ["gpu", "long"]),
    ("v1", "gpu:tesla_v100:2,shard:8", 40, ["gpu"]),
    ("c1", "", 96, ["batch"]),
]
SLURM = {
    "scontrol": "\n".join(
        f"NodeName={name} Arch=x86_64\n   CPUAlloc=0 CPUTot={cpus}\n   Gres={gres or '(null)'}\n"
        f"   State=IDLE\n   Partitions={','.join(partitions)}\n"
        for name, gres, cpus, partitions in NODES
    ),
    "sinfo 22": json.dumps({"nodes": [dict(zip(FIELDS, node, strict=True)) for node in NODES]}),
    "sinfo 24": json.dumps({"sinfo": [
        {"nodes": {"nodes": [name]}, "gres": {"total": gres}, "cpus": {"maximum": cpus}, "partition": {"name": one}}
        for name, gres, cpus, partitions in NODES for one in partitions
    ]}),
}  # fmt: skip


def layout_of(path, **gpus):
    text = site_from_nodes(read_node_list(path)[1], "ours", path.name, gpus, fold_hosts)
    return Layout(Site.model_validate(tomllib.loads(text)))


def kinds(layout):
    return [(group.spec.servers, group.server.gpus, group.model) for group in layout.groups]


@pytest.mark.parametrize("text", SLURM.values(), ids=SLURM)
def test_slurm_s_lists_give_types_partitions_and_names(write, text):
    layout = layout_of(write(text))

    assert kinds(layout) == [(2, 4, "a100"), (1, 2, "v100"), (1, 0, "")] and layout.cores == 96
    assert [group.spec.partitions for group in layout.groups] == [["gpu", "long"], ["gpu"], ["batch"]]
    assert (layout.groups[0].spec.nodes, layout.groups[0].gpu_type) == ("g[1-2]", "nvidia_a100-sxm4-80gb")


def test_kubernetes_counts_gpus_and_not_their_time_slices(write):
    def node(name, capacity, **labels):
        labels = {f"nvidia.com/gpu.{key}": value for key, value in labels.items()}
        return {"metadata": {"name": name, "labels": labels}, "status": {"capacity": capacity}}

    items = [
        node("a", {"cpu": "224", "nvidia.com/gpu": "8"}, product="NVIDIA-H100-80GB-HBM3", count="8"),
        node("b", {"cpu": "16", "nvidia.com/gpu": "4"}, product="NVIDIA-L4-SHARED", count="1"),
        node("c", {"cpu": "31500m"}),
    ]

    layout = layout_of(write(json.dumps({"kind": "List", "items": items})))

    assert kinds(layout) == [(1, 8, "h100"), (1, 1, "l4"), (1, 0, "")] and layout.cores == 32


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_sheet_of_racks_keeps_halls_and_cooling(write, encoding):
    rows = ["Rack;Hall;GPU model;GPUs per server;Servers;Cooling", "A1;Süd;NVIDIA H100;8;4;DLC", "A2;Süd;H100;8;4;DLC"]

    layout = layout_of(write("\r\n".join([*rows, "B1;Nord;A40;2;10;Air", ""]), encoding=encoding))

    assert kinds(layout) == [(8, 8, "h100"), (10, 2, "a40")] and layout.racks == 3
    assert [(group.spec.hall, group.spec.cooling) for group in layout.groups] == [("Süd", "liquid"), ("Nord", "air")]


def test_an_unknown_gpu_is_asked_for_by_name(write):
    path = write("NodeName=n[1-3] CPUTot=32 Gres=gpu:zeta:4\nNodeName=m1 CPUTot=32 Gres=gpu:1\n")

    with pytest.raises(RacktwinError, match=r"'zeta' in 3 servers.*'gpu' in 1 server\b.*--gpu"):
        layout_of(path)

    assert [group.gpu.tdp_w for group in layout_of(path, zeta="300W", gpu="l4").groups] == [300, 72]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("time,power\n1,2\n", "no node list"),
        ('{"items": [{"metadata": {}}]}', "not laid out"),
        ("NodeName=c1 CPUTot=8 Gres=(null)\n", "no GPU is listed in its 1 server\\."),
        ("GPU model,Servers\nH100,4\n", "how many GPUs"),
        ("GPU model,GPUs per server,Cores\nA100,4,64\nH100,,64\n", "line 3: how many GPUs"),
        ("GPU model,GPUs per server,Servers\nH100,8,2.5\n", "whole number"),
    ],
)
def test_what_is_no_list_of_gpu_servers_is_refused(write, text, words):
    with pytest.raises(RacktwinError, match=words):
        layout_of(write(text))


@pytest.mark.parametrize("name", ["scontrol-show-node.txt", "sinfo.json"])
def test_a_real_slurm_s_lists(data, name):
    assert layout_of(data / "formats/slurm-22.05" / name).groups[0].server.accelerator == "h100"


def test_alibaba_s_node_list_gives_a_site_that_runs(data):
    layout = layout_of(data / "jobs/openb_node_list_all_node.csv", G2="a100", G3="300W")

    # The trace's own description: 1,523 nodes and 6,212 GPUs.
    assert (layout.servers, layout.gpus) == (1523, 6212) and "G2" in {group.gpu_type for group in layout.groups}
    assert not simulate(layout.site, Inputs.build(0.1, it_load=1.0)).summary["warnings"]
