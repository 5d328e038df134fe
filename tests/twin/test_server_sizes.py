"""Servers that are like another but for their size, and the keys that describe a real cluster."""

import pytest

from racktwin.errors import ConfigError
from racktwin.twin import check, load_site
from racktwin.twin.site.catalogue import built_in
from racktwin.twin.site.files import site_text
from racktwin.twin.site.gpu_names import model_named
from racktwin.twin.site.layout import Layout
from tests.helpers import settled, small_site

RACKS = '[[racks]]\nserver = "box"\nservers = 4\nper_rack = 1\n'


@pytest.mark.parametrize("gpus", [1, 2, 4])
@pytest.mark.parametrize("load", [0.0, 1.0])
def test_the_same_gpus_draw_the_same_in_servers_of_any_size(gpus, load):
    small, large = (settled(small_site(16 // size, size), it_load=load)[0] for size in (gpus, 8))

    for part in ("it_kwh", "server_fan_kwh", "server_supply_kwh"):
        # Racks at other places in the row get slightly other air.
        assert small[part] == pytest.approx(large[part], rel=0.03)


def test_a_small_server_stays_under_its_stated_nameplate():
    report = check(small_site(10, 1, servers__box__like="8x-a40", servers__box__nameplate_kw=0.6))

    assert report["full_load_it_kw"] < report["nameplate_it_kw"] and not report["findings"]


def test_check_warns_of_a_server_that_can_exceed_its_nameplate():
    findings = check(small_site(4, 2, servers__box__nameplate_kw=1.7))["findings"]

    assert [one["level"] for one in findings if "nameplate of 1.7 kW" in one["text"]] == ["warning"]


@pytest.mark.parametrize("stated", [{"host_idle_w": 800.0}, {"host_busy_w": 50.0}, {"fan_w": 1400.0}])
def test_stated_figures_stand_and_the_scaled_ones_give_way(stated):
    server = small_site(1, 1, **{f"servers__box__{key}": value for key, value in stated.items()}).servers["box"]

    assert server.model_dump().items() >= stated.items()


def test_cpu_nodes_come_last_and_survive_saving(write):
    text = '[servers.box]\nlike = "cpu"\ncores = 32\n' + RACKS + 'partitions = ["batch"]\n'
    text += RACKS.replace("box", "8x-a100") + 'gres_type = "A100_80GB"\n'
    site = load_site(write(text, "site.toml"))
    layout = Layout(site)

    assert [group.gpu_type for group in layout.groups] == ["A100_80GB", ""]
    assert (layout.gpus, layout.cores, layout.gpu_servers, layout.servers) == (32, 128, 4, 8)
    assert load_site(write(site_text(site, "saved"), "site.toml")) == site


@pytest.mark.parametrize(
    ("server", "racks", "message"),
    [
        ('like = "cpu"', "", "at least one rack group with GPUs"),
        ('like = "cpu"', 'gres_type = "a100"', "take no gres_type"),
        ('like = "cpu"\ngpus = 2', "", "needs an accelerator"),
        ('like = "8x-a100"\ngpus = 0', "", 'like = "cpu"'),
        ('like = "8x-a100"\ngpus = "two"', "", "gpus should"),
        ('like = "cpu"\ncores = -4', "", "cores should"),
    ],
)
def test_a_wrong_node_is_explained(write, server, racks, message):
    with pytest.raises(ConfigError, match=message):
        load_site(write(f"[servers.box]\n{server}\n{RACKS}{racks}", "site.toml"))


@pytest.mark.parametrize(
    ("spelling", "model"),
    [
        ("nvidia_a100-sxm4-80gb", "a100"),
        ("a100_1g.10gb", "a100"),
        ("Tesla-V100-PCIE-32GB", "v100"),
        ("teslav100", "v100"),
        ("V100M32", "v100"),
        ("NVIDIA-H100-80GB-HBM3", "h100"),
        ("NVIDIA H100 PCIe", "h100-pcie"),
        ("nvidia_l40s", "l40s"),
        ("nvidia-l4", "l4"),
        ("GB200", "gb200"),
        ("AMD_Instinct_MI300X_OAM", "mi300x"),
        *((unknown, None) for unknown in ("gh200", "l40", "a10", "rtx_a4000", "")),
    ],
)
def test_gpu_models_as_clusters_spell_them(spelling, model):
    assert model_named(spelling, built_in().accelerators) == model
