import numpy as np
import pandas as pd
import pytest

from racktwin.errors import ConfigError, InputError
from racktwin.studies import cost_of_ownership, plan_inference, plan_training
from racktwin.telemetry import load_scenario
from racktwin.telemetry.readers.llm_requests import read_requests
from racktwin.twin import check, simulate
from racktwin.twin.planning.building import Building, count_switches
from racktwin.twin.site.layout import Layout

LLAMA = {"params": 405e9, "tokens": 15.6e12}
SMALL = {"params": 8e9, "tokens": 1e12}


@pytest.mark.slow
def test_llama_3_gives_the_check_case_and_its_site_agrees(racktwin):
    plan = racktwin(
        "plan training --params 405B --tokens 15.6e12 --gpu h100 --gpus 16384 --mfu 0.4045 --out s.toml --json"
    )
    run = racktwin(f"simulate s.toml --days {plan['days']} --step 900 --seed 5 --json")

    assert (plan["flop"], plan["compute_days"], plan["compute_gpu_hours"]) == pytest.approx(
        (3.79e25, 66.9, 26.3e6), rel=0.005
    )
    assert (plan["servers_per_rack"], plan["racks_per_pod"], plan["pods"], plan["binding_limit"]) == (
        2,
        192,
        6,
        "cooling",
    )
    assert racktwin("check s.toml --json")["ok"]
    assert run["facility_kwh"] / 1e3 == pytest.approx(plan["facility_mwh"], rel=0.05)
    # The days are a closed form. In them, the simulated site with its random failures must get the work done.
    assert run["useful_gpu_hours"] == pytest.approx(plan["compute_gpu_hours"], rel=0.02)
    assert run["unplanned_stops"] == pytest.approx(plan["failures"], rel=0.15)
    assert "exists already" in racktwin("plan training --params 1e9 --tokens 1e9 --gpus 8 --out s.toml", status=2)


@pytest.mark.parametrize("mfu", [0.4, "auto"])
def test_a_deadline_takes_the_fewest_servers_that_meet_it(mfu):
    plan = plan_training(**SMALL, mfu=mfu, deadline_days=10).summary

    assert plan["days"] <= 10 < plan_training(**SMALL, mfu=mfu, gpus=plan["gpus"] - 8).summary["days"]


@pytest.mark.parametrize(
    ("choice", "per_rack", "binding"),
    [
        ({"cooling": "liquid"}, 10, "space"),
        ({"cooling": "liquid", "rack_kw": 41}, 4, "power"),
        ({"cooling": "rear-door", "redundancy": "2N"}, 5, "space"),
        ({"gpu": "gb200", "precision": "fp8"}, 18, "space"),
        ({"per_rack": 1, "params": 400e9, "tokens": 1e10}, 1, "memory"),
        ({"per_rack": 1, "batch_tokens": 1e5}, 1, "network"),
    ],
)
def test_each_design_is_sound_and_names_its_limit(choice, per_rack, binding):
    plan = plan_training(**{**SMALL, "gpus": 128, **choice})

    assert (plan.summary["servers_per_rack"], plan.summary["binding_limit"]) == (per_rack, binding)
    assert check(plan.site)["ok"] and plan.summary["mean_mw"] < plan.summary["peak_mw"]


@pytest.mark.parametrize(
    ("asked", "named"),
    [
        ({"gpus": 64}, "memory limit .* at least 116"),
        ({"deadline_days": 5}, "network limit"),
        ({"deadline_days": 5, "batch_tokens": 4e9}, "Failures stop it"),
        ({"deadline_days": 60, "params": 1e17}, "memory limit"),
        ({"deadline_days": 5, "gpus": 1024}, "over the limit of 5"),
        ({"gpus": 1024, "per_rack": 3}, "cooling limit"),
        ({"gpus": 1024, "rack_kw": 8}, "power limit"),
        ({"gpus": 1024, "power_mw": 1}, "power limit"),
        ({"gpus": 1024, "floor_m2": 50}, "space limit"),
        ({"gpus": 1024, "gpu": "h10"}, "Did you mean"),
        ({"gpus": 1024, "mfu": 40.0}, "mfu"),
        ({"params": 1e9, "deadline_days": 1, "mfu": "auto", "batch_tokens": 1e6}, "--batch-tokens"),
        ({}, "--gpus"),
    ],
)
def test_the_impossible_says_what_stops_it(asked, named):
    with pytest.raises(ConfigError, match=named):
        plan_training(**LLAMA | asked)


def test_switches_are_those_of_published_fat_trees():
    # A full three-level tree of k-port switches has k^3 / 4 hosts and 5 k^2 / 4 switches (Al-Fares et al., 2008).
    assert sum(count_switches(Layout(Building(pod_gpus=64).site(128, {})), 16).values()) == 5 * 16**2 // 4
    assert count_switches(Layout(Building().site(256, {})), 64) == {"leaf": 64, "spine": 32, "core": 0}


def test_one_request_at_a_time_streams_the_weights_for_each_token():
    plan = plan_inference(model="llama3-8b", rate=0.01, prompt_tokens=10, bandwidth_share=1, max_batch=1).summary

    # 16.06 GB at 3,350 GB/s, and 128 KiB of cache for each token.
    assert (plan["gpus"], plan["decoding_bound_by"]) == (1, "memory bandwidth")
    assert (plan["token_ms"], plan["cache_gb_per_request"]) == pytest.approx((4.8, 110 * 131_072e-9), rel=0.01)


def test_batching_the_cache_and_quantisation_each_save_gpus():
    def gpus(**options):
        return plan_inference(model="llama3-70b", rate=40, token_ms=200, first_token_ms=5000, **options).summary["gpus"]

    assert gpus(precision="fp8") < gpus() < gpus(max_batch=1) < gpus(kv_cache="off")


@pytest.mark.parametrize(
    ("asked", "named"),
    [
        ({"params": 9e12}, "memory limit"),
        ({"token_ms": 1}, "memory bandwidth limit"),
        ({"prompt_tokens": 1e5}, "compute limit"),
        ({"gpus_per_replica": 1, "batch": 8}, "does not fit 1 GPU.*Raise --gpus-per-replica"),
        ({"gpus_per_replica": 3}, "Choose from 1, 2, 4, 8, 16"),
        ({"batch": 8}, "--gpus-per-replica"),
        ({"stack": "vlm"}, "vllm"),
        ({"settings": {"scheduler.gpu_cap_w": 50}}, "from 200 to 700 W"),
    ],
)
def test_a_model_that_cannot_be_served_says_why(asked, named):
    with pytest.raises(ConfigError, match=named):
        plan_inference(**{"model": "llama3-70b", "rate": 1} | asked)


def test_the_azure_trace_gives_a_site_that_draws_what_was_planned(data):
    plan = plan_inference(model="llama3-70b", trace=data / "jobs/AzureLLMInferenceTrace_conv.csv")

    summary, year = plan.summary, simulate(*load_scenario(plan.site, days=365, seed=3).only(), step_s=3600).summary
    assert summary["rate"] == pytest.approx(5.530, rel=1e-3) and summary["token_ms"] <= 50 and check(plan.site)["ok"]
    assert year["facility_kwh"] / 1e3 == pytest.approx(summary["facility_mwh"], rel=0.02)


def test_a_trace_is_read_with_its_peak(write):
    seconds = [*range(0, 601, 10), *np.linspace(301, 309, 54)]
    times = (pd.Timestamp("2024-01-31") + pd.to_timedelta(seconds, unit="s")).strftime("%d.%m.%Y %H:%M:%S")
    text = "Requests\n\nTime;In;Output Tokens\n" + "".join(f"{time};100;20\n" for time in times)

    figures = read_requests(write(text), ["prompt_tokens=In"])[0]

    assert [figures[key] for key in ("rate", "peak_rate", "context_tokens")] == pytest.approx([114 / 600, 1.0, 110])
    with pytest.raises(InputError, match="--map prompt_tokens"):
        read_requests(write(text))


def test_a_power_cap_lengthens_the_run_as_it_does_on_the_twin():
    plan = plan_training(params=8e9, tokens=1e11, gpus=64, settings={"scheduler.gpu_cap_w": 250})

    ran = simulate(*load_scenario(plan.site, days=plan.summary["days"]).only()).summary

    assert plan.summary["days"] > 2 * plan.summary["compute_days"]
    assert ran["useful_gpu_hours"] == pytest.approx(plan.summary["compute_gpu_hours"], rel=0.03)


def test_a_cloud_bills_the_gpus_that_replicas_hold():
    site = plan_inference(model="llama3-8b", rate=0.2).site

    assert cost_of_ownership(site, days=2, years=1)["useful_gpu_hours"] == pytest.approx(8766)


def test_one_fixed_replica_is_planned_with_its_error_and_a_report(racktwin, tmp_path):
    plan = racktwin(
        "plan inference --model llama3-70b --gpus-per-replica 4 --batch 510.6 --prompt-tokens 500 --output-tokens 354 "
        "--token-ms 50 --json"
    )

    # ML.ENERGY measured 5,930 tokens a second and 2,490 W.
    assert (plan["replica_tokens_per_s"], plan["replica_gpu_w"]) == pytest.approx((5930, 2490), rel=0.15)
    assert plan["output_tokens_per_s"] == plan["replica_tokens_per_s"] and plan["replicas"] == 1
    assert any("misses --token-ms 50" in text for text in plan["warnings"])
    assert f"{plan['error']['tokens_per_s_share']:.0%} in tokens" in (tmp_path / plan["report"]).read_text()


def test_fixed_replicas_carry_a_rate_and_the_twin_draws_their_capped_power():
    fixed = {"model": "llama3-70b", "gpus_per_replica": 8, "batch": 256, "spare_share": 0}
    free, capped = (plan_inference(**fixed, settings=cap).summary for cap in ({}, {"scheduler.gpu_cap_w": 350}))

    assert plan_inference(**fixed, rate=2.5 * free["rate"]).summary["replicas"] == 3
    assert 0.6 * free["rate"] < capped["rate"] < 0.9 * free["rate"] and capped["replica_gpu_w"] <= 8 * 350
    # The twin adds leakage, which depends on temperature.
    assert capped["gpu_mwh"] == pytest.approx(capped["replica_gpu_w"] * 8760e-6, rel=0.03)


def test_a_plan_says_where_it_leaves_what_was_measured():
    plan = plan_inference(model="llama3-8b", gpu="a100", gpus_per_replica=1, batch=200, prompt_tokens=8000).summary

    assert "not measured for this GPU; prompts or answers over" in plan["warnings"][0]
    assert "holds fewer requests" in plan["warnings"][1]


def test_a_plan_and_its_cost_agree_on_electricity_and_on_the_spares(racktwin, tmp_path):
    (tmp_path / "prices.toml").write_text("electricity_per_mwh = 140\n")
    asked = "plan training --params 8B --tokens 100B --gpus 512 --mfu auto --batch-tokens 4M"

    plan = racktwin(f"{asked} --prices prices.toml --out s.toml --report page --json")
    cost = racktwin("plan cost s.toml --days 2 --prices prices.toml --json")

    assert plan["cost"] == pytest.approx(140 * plan["facility_mwh"])
    assert cost["options"][0]["parts"]["energy"] == pytest.approx(140 * cost["facility_mwh"])
    assert (cost["gpus"], cost["working_gpus"]) == (plan["installed_gpus"], 512) and cost["gpus"] > 512
    assert "one failed server stops the whole job" in (tmp_path / "page/report.html").read_text()
    assert "nor auto" in racktwin(asked.replace("auto", "best"), status=2)


def test_a_plan_works_where_its_usual_report_cannot_be_written(racktwin, tmp_path):
    (tmp_path / "runs").touch()
    asked = "plan training --params 1B --tokens 1B --gpus 8"

    assert "There is no report" in racktwin(f"{asked} --json")["warnings"][-1]
    assert "another --report" in racktwin(f"{asked} --report runs/here", status=2)
