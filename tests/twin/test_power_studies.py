"""`headroom` and `shed`."""

import numpy as np
import pandas as pd
import pytest

from racktwin.errors import ConfigError
from racktwin.telemetry import load_scenario, read
from racktwin.twin import Inputs, check, headroom, shed, simulate
from tests.helpers import job_table, preset, small_site

HALF_LOADED = Inputs.build(0.25, jobs=job_table((0, 1800, 8), gpu_util=0.5))


@pytest.mark.slow
def test_headroom_with_jobs_that_all_draw_alike():
    """The sizes follow from what a server draws, which `check` and a plain run give."""
    site = preset("hybrid-40kw", cooling__design_dry_bulb_c=20, cooling__design_wet_bulb_c=15)
    found = headroom(site, HALF_LOADED, 700).summary
    at_tdp, plain = found["at_tdp"], found["without_control"]

    def full_kw(servers):
        return check(preset("hybrid-40kw", racks__servers=servers), HALF_LOADED)["full_load_facility_kw"]

    assert full_kw(at_tdp["servers"]) == pytest.approx(700, rel=0.04)
    assert 685 < plain["peak_kw"] <= 701 and plain["slowdown_share"] == pytest.approx(0, abs=1e-3)
    assert plain["work_gain_share"] == pytest.approx(plain["servers"] / at_tdp["servers"] - 1, abs=0.005)
    assert found["servers"] > plain["servers"] and found["binds"] == "feed" and found["peak_kw"] <= 701
    assert found["work_gain_share"] == pytest.approx(
        found["servers"] / at_tdp["servers"] / (1 + found["slowdown_share"]) - 1, abs=0.005
    )
    assert 0 < found["slowdown_share"] <= 0.1 and found["breaker_trips"] == 0


@pytest.mark.slow
def test_busy_cpu_nodes_are_no_headroom():
    """Jobs at TDP leave nothing to gain without caps, however much the CPU nodes draw."""
    racks = [{"server": "8x-h100", "servers": 8, "per_rack": 1}, {"server": "cpu", "servers": 60, "per_rack": 10}]
    at_tdp = Inputs.build(0.25, jobs=job_table((0, 1800, 8), gpu_util=1.0))

    found = headroom(small_site(racks=racks), at_tdp, 120).summary

    assert found["without_control"]["servers"] <= found["at_tdp"]["servers"] + 1
    assert found["at_tdp"]["mean_kw"] > 105


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "options", "part"),
    [
        ({"power__ups_kw": 300}, {}, "ups"),
        ({"power__pdu_kw": 300}, {}, "pdu"),
        ({"cooling__cold_loop__chiller_kw": 130, "cooling__cold_loop__economiser": False}, {}, "cooling"),
        ({"racks__feed_amps": 40}, {"same_racks": True}, "rack"),
    ],
)
def test_headroom_names_what_binds(settings, options, part):
    found = headroom(preset("hybrid-40kw", **settings), HALF_LOADED, 1200, **options).summary

    assert found["binds"] == part and 0.9 < found["loads"][part] <= 1.001 and found["breaker_trips"] == 0


@pytest.mark.slow
def test_the_same_feed_does_forty_percent_more(racktwin):
    found = racktwin("headroom hybrid-40kw --limit-kw 1200 --json")

    assert found["work_gain_share"] >= 0.4 and found["slowdown_share"] <= 0.1 and found["breaker_trips"] == 0


@pytest.mark.parametrize(
    ("inputs", "limit_kw", "words"),
    [(HALF_LOADED, 0, "above 0 kW"), (HALF_LOADED, 1.2, "is in kW"), (Inputs.build(1, it_load=1.0), 30, "needs jobs")],
)
def test_headroom_refuses_what_has_no_answer(inputs, limit_kw, words):
    with pytest.raises(ConfigError, match=words):
        headroom(small_site(), inputs, limit_kw)


@pytest.mark.parametrize("name", ["air-12kw", "hybrid-40kw", "liquid-100kw"])
def test_every_preset_sheds_a_quarter_and_nothing_changes_before(name):
    played = shed(*load_scenario(name, days=3).only(), 0.25, 180)

    s, series = played.summary, played.series
    before, during, after = series[:30], series[30:210], series[215:]
    assert (before["grid_kw"] == before["usual_grid_kw"]).all()
    assert 1 - during["grid_kw"].sum() / during["usual_grid_kw"].sum() == pytest.approx(s["achieved_share"])
    assert 0.25 <= s["achieved_share"] < 0.26 and s["highest_quarter_kw"] < 1.01 * s["limit_kw"]
    assert all(one["least_speed"] >= one["allowed_speed"] - 1e-6 for one in s["classes"])
    assert after["servers_asleep"].max() == 0 and after.filter(like="speed").min().min() == pytest.approx(1)


def four_classes(**settings):
    jobs = job_table(*[(0, 1e6, 8)] * 4, (4000, 600, 8), flex=[0, 1, 2, 3, 3], workload="llm-pretrain")
    return small_site(5, **settings), Inputs.build(1, jobs=jobs)


def test_the_most_flexible_give_first_and_none_gives_more_than_its_class():
    little, much = (shed(*four_classes(), share, 60, at_s=3600).summary for share in (0.1, 0.6))

    assert [one["speed"] for one in little["classes"][:2]] == [1, 1] and little["classes"][3]["speed"] < 0.95
    assert little["met"] and not much["met"] and "not met" in much["warnings"][0]
    assert [one["least_speed"] for one in much["classes"]] == pytest.approx([1, 0.9, 0.75, 0.5], abs=0.02)
    assert (little["jobs_held"], much["jobs_held"]) == (0, 1)


def test_a_battery_spares_the_jobs():
    s = shed(*four_classes(battery__kw=30, battery__kwh=100), 0.25, 60, at_s=3600).summary

    assert s["met"] and s["performance_share"] > 0.98 and s["from_battery_kwh"] > 0.8 * s["shed_kwh"]


@pytest.mark.parametrize(("share", "at_s", "words"), [(25, 3600, "such as 0.25"), (0.25, 86_000, "inside the run")])
def test_a_wrong_request_is_refused(share, at_s, words):
    with pytest.raises(ConfigError, match=words):
        shed(*four_classes(), share, 60, at_s=at_s)


def test_a_trace_gives_classes_in_either_spelling(write):
    text = "submit,duration_s,gpus,flex\n2023-01-01,60,1,Flex 2\n2023-01-02,60,1,0\n2023-01-03,60,1,\n"

    assert read(write(text)).frame["flex"].tolist() == pytest.approx([2, 0, np.nan], nan_ok=True)
    assert any("such as 'yes'" in note for note in read(write(text.replace(",0\n", ",yes\n"))).notes)


def test_emerald_s_srp_event(data):
    """The site is asked to shed as many kW as Emerald's GPUs did. Its jobs' sizes are those of the APS event.

    The published speeds are means over the whole record, of which the event is about half.
    """
    measured = pd.read_csv(data / "gpu-power/emerald_srp_event_power.csv", parse_dates=["timestamp"])
    kw = measured.set_index("timestamp")["total"].tz_localize(None) / 1000
    usual_kw, event_kw = kw.between_time("14:40", "16:00").mean(), kw.between_time("16:30", "19:30").mean()
    published = pd.read_csv(data / "gpu-power/emerald_srp_event_performance.csv")
    kinds = {"ft": "llm-finetune", "infer": "llm-inference", "pt": "llm-pretrain"}
    jobs = job_table(
        *[(0, 1e6, gpus) for gpus in (32, 32, 48, 48, 48, 48)],
        workload=published["Model"][:6].str.split("_").str[0].map(kinds),
        flex=published["Flexibility"][:6].str[-1].astype(float),
    )
    site, inputs = preset("liquid-100kw", racks__server="8x-a100", racks__servers=32), Inputs.build(1, jobs=jobs)
    facility_kw = simulate(site, inputs).series["facility_kw"].mean()

    played = shed(site, inputs, (usual_kw - event_kw) / facility_kw, 205, at_s=5400)

    during, in_event = played.series.dropna(subset="limit_kw"), played.summary["performance_share"]
    over_the_record = 1 - (1 - in_event) * 205 / len(kw)
    ours = during["usual_gpu_kw"].mean(), during["gpu_kw"].mean()
    print(f"GPUs {ours[0]:.1f} and {ours[1]:.1f} kW, measured {usual_kw:.1f} and {event_kw:.1f}")
    print(f"speed {in_event:.3f} in the event and {over_the_record:.3f} over the record")
    assert ours == pytest.approx((usual_kw, event_kw), rel=0.05)
    assert over_the_record == pytest.approx(published["Performance"].iloc[-1], abs=0.03)


@pytest.mark.slow
def test_allowing_trips_allows_no_standing_overload():
    found = headroom(small_site(16), HALF_LOADED, 70, trips=2).summary

    assert max(found["peak_kw"], found["without_control"]["peak_kw"]) < 70.1
