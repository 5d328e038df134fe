import pytest

from racktwin.errors import ConfigError
from racktwin.twin import PRESETS, Inputs, check, load_site
from racktwin.twin.site.catalogue import SECTIONS, built_in
from racktwin.twin.site.files import preset_text
from tests.helpers import ROOT, preset, settled, small_site

MINIMAL = '[[racks]]\nserver = "8x-h100"\nservers = 4\nper_rack = 1\n'


@pytest.mark.parametrize(
    ("name", "racks", "rack_kw", "gpus"),
    list(zip(PRESETS, (128, 32, 13, 1056), (10.2, 40.8, 102, 20.4), (1024, 1024, 1024, 16_896), strict=True)),
)
def test_presets_are_as_specified_and_have_no_faults(name, racks, rack_kw, gpus):
    result = check(load_site(name))

    assert (result["racks"], result["rack_groups"][0]["rack_kw"], result["gpus"]) == (
        racks,
        pytest.approx(rack_kw),
        gpus,
    )
    assert result["ok"]


@pytest.mark.parametrize("name", ["mixed-site", "good-liquid"])
def test_examples_have_no_faults(name):
    assert check(load_site(ROOT / f"examples/{name}.toml"))["ok"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_printed_preset_loads_as_the_preset(write, encoding):
    assert load_site(write(preset_text("hybrid-40kw").replace("\n", "\r\n"), "site.toml", encoding)) == load_site(
        "hybrid-40kw"
    )


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ("per_rak = 2", r"racks\[1\].per_rak is not a known key. Did you mean 'per_rack'"),
        ("[cooling.cold_loop]\neconomizer = true", "Did you mean 'economiser'"),
        ('[power]\nredundancy = "N+3"', r"power.redundancy should be 'N', 'N\+1'"),
        ("[power]\nbattery_minutes = nan", "battery_minutes should be a finite number"),
        ('[setpoints]\nsupply_air_c = "20"', "supply_air_c should be a valid number"),
        ('hall = "mian"', "Did you mean 'main'"),
        ("liquid_share = 0.8", "needs cooling"),
        ('[cooling.cold_loop]\nchiller = "none"\neconomiser = false', "nothing cools this loop"),
        ("[scheduler]\ngpu_cap_w = 100", "from 200 to 700 W"),
        ('[servers.mine]\nlike = "8x-h10"', "Did you mean"),
        ("[faults.units.upss]\nper_year = 1", "Did you mean 'ups'"),
        ("[power", "line 5"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_key(write, extra, words):
    with pytest.raises(ConfigError, match=words) as error:
        load_site(write(f"{MINIMAL}{extra}\n", "site.toml"))

    assert "site.toml" in str(error.value)


def test_a_newer_format_is_refused_by_name(write):
    with pytest.raises(ConfigError, match="format 2"):
        load_site(write(f"format = 2\n{MINIMAL}", "site.toml"))


def test_users_extend_the_catalogue_by_file(write):
    write(
        '[accelerators.frugal]\nlike = "h100"\ntdp_w = 400\n[servers.ours]\nlike = "8x-h100"\naccelerator = "frugal"\n',
        "ours.toml",
    )
    site = load_site(write('catalogues = ["ours.toml"]\n' + MINIMAL.replace("8x-h100", "ours"), "site.toml"))

    assert settled(site, it_load=1)[0]["gpu_kwh"] == pytest.approx(32 * 0.4, rel=0.02)


def test_every_catalogue_figure_has_a_source_or_is_marked_a_guess():
    for section in SECTIONS:
        for name, entry in getattr(built_in(), section).items():
            figures = entry.model_fields_set - {"sources", "accelerator", "gpus", "cores", "condenser", "needs_liquid"}
            assert sorted(key for keys in entry.sources.values() for key in keys) == sorted(figures), name


@pytest.mark.parametrize("name", built_in().servers)
def test_every_server_runs_flat_out_within_its_nameplate_and_unthrottled(name):
    server = built_in().servers[name]
    racks = {"server": name, "servers": 4, "per_rack": 1, "cooling": "liquid" if server.needs_liquid else "air"}
    site = small_site(racks=[racks, *[{"server": "box", "servers": 1, "per_rack": 1}] * (not server.gpus)])
    total, twin = settled(site, {"supply_air_c": 30}, it_load=1)

    assert 0.7 < twin.server_w[0, -4:].max() / 1000 / server.nameplate_kw <= 1
    assert total["throttled_gpu_h"] == 0


@pytest.mark.parametrize(
    ("name", "settings", "level", "words"),
    [
        ("air-12kw", {"racks__per_rack": 2, "racks__feed_amps": 63}, "warning", "20.4 kW each to the hall's air"),
        ("air-12kw", {"racks__per_rack": 3, "racks__feed_amps": 63}, "fault", "more than the 25 kW"),
        ("hybrid-40kw", {"racks__feed_amps": 63}, "fault", "90% of their 63 A breaker"),
        ("air-12kw", {"cooling__cold_loop__capacity_kw": 400}, "fault", "cooling plant is too small"),
        ("air-12kw", {"halls__crah_m3_per_s": 15}, "fault", "cooling plant is too small"),
        ("air-12kw", {"cooling__cold_loop__chiller_kw": 450}, "fault", "without its spare units"),
        ("liquid-100kw", {"cooling__warm_loop__chiller": "none"}, "warning", "Nothing overheats"),
        ("liquid-100kw", {"power__ups_kw": 300}, "fault", "power.ups_kw"),
    ],
)
def test_check_finds_design_faults(name, settings, level, words):
    result = check(preset(name, **settings))

    assert [(finding["level"], words in finding["text"]) for finding in result["findings"]] == [(level, True)]
    assert result["ok"] == (level == "warning")


def test_check_takes_the_hottest_hour_from_the_weather():
    loop = {"chiller": "air-cooled", "rejection": "dry-cooler"}
    site = preset(
        "air-12kw",
        cooling={"design_dry_bulb_c": 10, "design_wet_bulb_c": 8, "cold_loop": {**loop, "capacity_kw": 1200}},
    )
    weather = Inputs.build(2 / 288, dry_bulb_c=[10, 46], wet_bulb_c=[8, 22])

    assert check(site)["ok"]
    assert "2023-01-01 00:05 UTC (46.0 °C" in check(site, weather)["findings"][0]["text"]
