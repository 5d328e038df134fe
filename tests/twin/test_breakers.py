"""Breakers, swings within a step, caps that take time, and budgets for racks and PDUs."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

from racktwin.errors import ConfigError
from racktwin.twin import Inputs, Twin, meter, simulate
from racktwin.twin.marginal_energy import MarginalEnergy
from racktwin.twin.measured_drive import it_kw_by_load
from tests.helpers import job_table, preset, small_site

VOLTS = 415


def on_breaker(kw, servers=1, **settings):
    """Servers on racks of their own, whose breakers are rated for this."""
    return small_site(servers, racks__feed_volts=VOLTS, racks__feed_amps=1000 * kw / (math.sqrt(3) * VOLTS), **settings)


def tripped_at_s(run):
    return [event["time_s"] for event in run.events if event["event"] == "breaker_tripped"]


@pytest.mark.parametrize("overload", [1.2, 1.45, 2.0, 4.0])
@pytest.mark.parametrize("step_s", [10, 900])
def test_a_trip_comes_when_the_curve_says(overload, step_s):
    """The curve is IEC 60255-149's, from a breaker that is as warm as at its rating."""
    inputs = Inputs.build(0.02, it_load=1.0, dry_bulb_c=15, wet_bulb_c=10)
    twin = Twin(small_site(1), inputs)
    twin.step(60)

    run = simulate(on_breaker(twin.server_w[0, 0] / 1000 / overload), inputs, step_s=step_s)

    lag_s = 120 / math.log(4 / (4 - 1.13**2))
    closed_s = lag_s * math.log((overload**2 - 1) / (overload**2 - 1.13**2))
    trips = lambda _, heat: heat[0] - 1.13**2  # noqa: E731
    solved = solve_ivp(lambda _, heat: (overload**2 - heat) / lag_s, (0, 2000), [1.0], events=trips, rtol=1e-9)
    assert solved.t_events[0][0] == pytest.approx(closed_s, rel=1e-3)
    assert tripped_at_s(run)[0] == pytest.approx(closed_s, rel=0.02)


def test_a_load_that_the_breaker_holds_never_trips_it():
    inputs = Inputs.build(2, it_load=1.0)
    kw = simulate(small_site(1), inputs).racks["mean_kw"].item()

    assert simulate(on_breaker(kw / 1.1), inputs).summary["breaker_trips"] == 0


def test_a_rack_at_fourteen_times_its_breaker_trips_at_once_and_its_job_feels_it():
    run = simulate(on_breaker(0.6), Inputs.build(0.1, jobs=job_table((0, 3600, 8))))

    assert tripped_at_s(run)[0] < 60 and run.summary["jobs_finished"] == 0
    assert any("tripped" in warning for warning in run.summary["warnings"])


def test_a_trip_stops_only_the_jobs_of_its_rack_and_the_breaker_is_reset():
    jobs = job_table((600, 7200, 8), (601, 7200, 8), gpu_util=[1.0, 0.1])
    run = simulate(on_breaker(5.5, 2), Inputs.build(0.04, jobs=jobs))

    events = [event["event"] for event in run.events if "breaker" in event["event"]]
    assert events[:2] == ["breaker_tripped", "breaker_reset"]
    assert list(run.jobs["stops"] > 0) == [True, False] and run.summary["downtime_s"] > 1500


def test_one_training_job_swings_together_and_many_do_not():
    def rise(jobs):
        twin = Twin(small_site(100), Inputs.build(1, jobs=jobs.assign(workload="llm-pretrain")))
        twin.step(3600)
        readings = twin.step(300)
        return (readings["transient_it_kw"] - meter.per_hour(readings, "it_kwh")).item()

    one, many = rise(job_table((0, 1e6, 800))), rise(job_table(*[(0, 1e6, 8)] * 100))

    # From 0.939 of the range to all of it, on 800 GPUs; and five standard deviations of a hundred such swings.
    assert one == pytest.approx(0.061 * 0.63 * 800, rel=0.1) and many == pytest.approx(one / 2, rel=0.05)


def test_the_peak_of_gpt_3_s_nodes(data):
    """The twin is given the run's mean power, and has to find its peak."""
    nodes = pd.read_parquet(data / "gpu-power/mlperf_training_node_power.parquet")
    nodes = nodes[(nodes["system"] == "64xSMC-H100-SXM-80GB") & (nodes["workload"] == "gpt3")]
    nodes = nodes[nodes["watts"] > 0].assign(time=pd.to_datetime(nodes["time_ms"], unit="ms").dt.floor("2s"))
    site = preset("liquid-100kw", racks__server="8x-h100", racks__servers=64, racks__per_rack=8)
    twin = Twin(site, Inputs.build(1, jobs=job_table((0, 1e6, 512), workload="llm-pretrain")))
    twin.step(3600)
    readings = twin.step(300)
    rise_kw = (readings["transient_it_kw"] - meter.per_hour(readings, "it_kwh")).item()

    for _, run in nodes.groupby("run", observed=True):
        kw = run.pivot_table("watts", "time", "node").ffill().dropna().sum(axis=1) / 1000
        print(f"mean {kw.mean():.0f} kW, peak {kw.max():.0f}, the twin's peak {kw.mean() + rise_kw:.0f}")
        assert kw.mean() + rise_kw == pytest.approx(kw.max(), rel=0.02) != kw.mean()


def test_a_cap_acts_after_its_delay():
    twin = Twin(small_site(1, power__cap_delay_s=40), Inputs.build(1, jobs=job_table((0, 1e6, 8))))
    full = twin.step(600)["work_gpu_h"].item() / 600
    twin.set(cap_finetune=0.5)

    before, after = (twin.step(seconds)["work_gpu_h"].item() / seconds for seconds in (40, 60))

    assert before == pytest.approx(full) and after < 0.8 * full


def test_a_start_overshoots_a_limit_only_where_caps_are_slow():
    def transient_kw(delay_s):
        inputs = Inputs.build(1, jobs=job_table((1000, 1e6, 64))).with_power_limit(60)
        twin = Twin(small_site(8, power__cap_delay_s=delay_s), inputs)
        twin.set(hold_limit=1)
        return twin.run(12, 300)["transient_kw"].max()

    assert transient_kw(0) < 62 < 67 < transient_kw(10)


def test_budgets_hold_each_rack_and_pdu_and_spare_the_others():
    site = on_breaker(5.5, 4)
    inputs = Inputs.build(1, jobs=job_table(*[(1, 1e6, 8)] * 4, gpu_util=[1.0, 1.0, 1.0, 0.2]))
    twin = Twin(site, inputs, 3)
    twin.set_budgets(racks_kw=[[5.5] * 4, [5.5] * 4, [np.inf] * 4], pdus_kw=[[np.inf] * 2, [9, np.inf], [np.inf] * 2])

    trips = twin.run(24, 300)["breaker_trips"].sum(axis=1)

    kw, speeds = twin.server_w / 1000, twin.active_jobs(4)["speed"]
    assert list(trips > 0) == [False, False, True]
    assert kw[0, :3] == pytest.approx(5.45, abs=0.06) and speeds[0].max() == 1 > 0.95 > np.median(speeds[0])
    assert kw[1, :2].sum() + twin.state.feed["shared_w"][1, 4] / 1000 == pytest.approx(9, abs=0.15)
    assert kw[1, 2:] == pytest.approx(kw[0, 2:], rel=0.01)


@pytest.mark.parametrize("budget", [0, [1, 2, 3], np.nan])
def test_a_wrong_budget_is_refused(budget):
    with pytest.raises(ConfigError, match="racks_kw is one positive number, or 4"):
        Twin(small_site(4), Inputs.build(1)).set_budgets(budget)


def test_a_replay_trips_no_breaker():
    """The measured site ran, whatever the site file says of its breakers."""
    loads = np.array([0.0, 0.5, 1.0])

    # Thinner feeds warm the hall a little.
    assert it_kw_by_load(on_breaker(3), loads) == pytest.approx(it_kw_by_load(small_site(1), loads), rel=1e-3)


def test_small_breakers_do_not_change_what_a_job_costs():
    small, ample = (MarginalEnergy.of(site).overheads for site in (on_breaker(3, 4), small_site(4)))

    # Thinner feeds lose a little more.
    assert small == pytest.approx(ample, rel=0.1)
