"""Topologies, from a file to a site's leaves."""

import pytest

from racktwin.errors import InputError
from racktwin.telemetry.readers.topologies import leaves_of, read_topology
from racktwin.twin import check, load_site
from racktwin.twin.site.sizing import Design
from tests.commands import forked
from tests.helpers import small_site

CONF = """# Two pods; the first has two spines.
SwitchName=s0 Nodes=gpu[1,3]
switchname=s1 nodes=gpu2,login LinkSpeed=400  # and a login node
SwitchName=s2 \\
   Nodes=gpu4
SwitchName=up0 Switches=s[0-1]
SwitchName=up1 Switches=s[0-1]
SwitchName=up2 Switches=s2
SwitchName=top Switches=up[0-2]
"""
TABLE = "Host,Leaf,Pod\ngpu1,s0,up0\ngpu3,s0,up0\ngpu2,s1,up0\nlogin,s1,up0\ngpu4,s2,up2\n"


@pytest.mark.parametrize("text", [CONF, CONF.replace("\n", "\r\n"), TABLE, "\ufeff" + TABLE.replace(",", ";")])
def test_named_servers_find_their_leaves(write, text):
    path = write(text, "topology.txt")
    leaves = leaves_of(small_site(racks__nodes="gpu[1-4]"), read_topology(path), path)
    assert [(leaf.name, leaf.pod, leaf.servers) for leaf in leaves] == [
        ("s0", "up0", [1, 3]),
        ("s1", "up0", [2]),
        ("s2", "up2", [4]),
    ]


def test_a_first_host_that_begins_with_a_letter_is_not_taken_for_a_row_of_units(write):
    hosts = ["e3038539b9fc41eb81700d2bef4d67a0", "0c9d9de1b19e7f39b08f49ddfa26744a"]
    assert list(read_topology(write("ip,ASW\n" + "".join(f"{one},S1\n" for one in hosts), "t.csv"))["host"]) == hosts


def test_names_that_look_like_numbers_stay_as_written(write):
    assert read_topology(write("host,leaf\n01,1.10\n02,1.1\n", "t.csv")).to_numpy().tolist() == [
        ["01", "1.10", "pod"],
        ["02", "1.1", "pod"],
    ]


@pytest.mark.parametrize(
    ("text", "nodes", "said"),
    [
        ("a,b\n1,2\n", None, "needs the columns Host and Leaf"),
        (TABLE + "gpu1,s9,up0\n", None, "gpu1 is on 2 leaves"),
        (TABLE + "gpu5,,up0\n", None, "line 7: 'Leaf' is empty"),
        (TABLE, None, "5 hosts, and the site has 4"),
        (TABLE, "gpu[2-5]", "which leaf gpu5 is on"),
    ],
)
def test_mistakes_are_named(write, text, nodes, said):
    path = write(text, "topology.csv")
    with pytest.raises(InputError, match=said):
        leaves_of(small_site(racks__nodes=nodes), read_topology(path), path)


def test_init_joins_a_node_list_and_a_topology(write, tmp_path):
    nodes = "".join(f"NodeName=gpu{at} Gres=gpu:{'a100' if at == 2 else 'h100'}:8 CPUTot=64\n" for at in range(1, 5))
    forked(f"init --from {write(nodes, 'nodes.txt')} --topology {write(CONF, 't.conf')} --out own.toml", tmp_path)
    design = Design(load_site(tmp_path / "own.toml"))
    a100 = next(group.first for group in design.layout.groups if "a100" in group.model)
    assert design.topology.leaf_names[design.topology.leaf_of[a100]] == "s1"


def test_lingjun_has_the_counts_that_its_source_gives(data, tmp_path):
    forked(f"init hybrid-40kw --topology {data}/network/lingjun_topology.csv.gz --out own.toml", tmp_path)
    site = load_site(tmp_path / "own.toml")
    assert (check(site)["servers"], len(site.network.fabric.leaves), check(site)["pods"]) == (847, 119, 3)
