"""The fabric. Servers have 8 GPUs, so a ring that leaves a leaf sends 8 GPU links' worth."""

import copy

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy.optimize import linprog

from racktwin.envs.dispatch.task import DispatchTask
from racktwin.errors import ConfigError, InputError
from racktwin.report import run_report
from racktwin.telemetry import load_scenario
from racktwin.twin import Fault, Inputs, Twin, check, forecast_congestion, headroom, simulate
from racktwin.twin.congestion import link_rows
from racktwin.twin.physics.network import crossing_links
from tests.helpers import job_table, schedule, small_site

HOUR = 3600


def site(servers=12, per_leaf=4, oversubscription=4, **more):
    fabric = {"servers_per_leaf": per_leaf, "leaf_oversubscription": oversubscription}
    return small_site(servers, network__fabric=fabric, **more)


def jobs_on(*servers, submit_s=0, duration_s=10 * HOUR, network_share=1.0, all_to_all_share=0.0, **more):
    """With a `network_share` of 1, a job's speed is its share of the bandwidth."""
    columns = {"submit_s": submit_s, "duration_s": duration_s, "gpus": [8 * len(own) for own in servers]}
    shares = {"network_share": network_share, "all_to_all_share": all_to_all_share}
    return pd.DataFrame(columns | shares | {"servers": [list(own) for own in servers]} | more)


def started(site, jobs, **inputs):
    twin = Twin(site, Inputs.build(1, jobs=jobs, **inputs))
    twin.step(60)
    return twin


def speeds(twin):
    table = twin.active_jobs()[0]
    table = np.sort(table[table["running"] > 0], order="job")
    return 1.0 - table["network_loss"]


def test_shares_are_max_min_fair_as_worked_by_hand():
    # Each of four leaves of 4 servers has 32 / 3.2 = 10 links up. Leaf 1 carries three jobs, which get 10 / 24 each.
    # That leaves 10 - 8 * 10 / 24 on leaves 2 and 4 for the fourth job, which is 20 / 24 of its 8. Job five is local.
    twin = started(site(16, oversubscription=3.2), jobs_on([1, 5], [2, 9], [3, 13], [6, 14], [10, 11]))
    assert speeds(twin) == pytest.approx([10 / 24, 10 / 24, 10 / 24, 20 / 24, 1])
    links = link_rows(twin)
    assert list(links["saturated"]) == [True, True, False, True, False]
    assert list(links["load"]) == pytest.approx([2.4, 1.6, 0.8, 1.6, 0])


def test_a_link_that_is_offered_too_much_is_not_saturated_if_its_jobs_are_held_elsewhere():
    twin = started(site(8, oversubscription=3.2), jobs_on([1, 5], [2, 6]), faults=(Fault("uplink:2"),))
    assert speeds(twin) == pytest.approx([5 / 16, 5 / 16])
    assert list(link_rows(twin)["saturated"]) == [True, False, False]


def test_the_links_between_pods_are_shared_too():
    # Pods of 8 servers have 64 / 16 = 4 links to the core. The third job stays in its pod.
    pods = site(16, oversubscription=1, network__racks_per_pod=8, network__oversubscription=16)
    assert speeds(started(pods, jobs_on([1, 9], [2, 13], [3, 5]))) == pytest.approx([0.25, 0.25, 1])


def lexicographic_max_min(flows, capacity):
    """Raise the lowest rate by a linear program, fix those that cannot rise further, and repeat."""
    count, rates = flows.shape[1], {}
    while len(rates) < count:
        free = [job for job in range(count) if job not in rates]
        bounds = [(rates[job] - 1e-9,) * 2 if job in rates else (0, 1) for job in range(count)]
        floor = np.column_stack([-np.eye(count)[free], np.ones(len(free))])
        both = np.vstack([np.column_stack([flows, np.zeros(len(flows))]), floor])
        level = -linprog([0] * count + [-1], both, [*capacity, *[0] * len(free)], bounds=[*bounds, (0, 1)]).fun
        above = [bound if job in rates else (level - 1e-9, 1) for job, bound in enumerate(bounds)]
        rates |= {
            j: level for j in free if -linprog(-np.eye(count)[j], flows, capacity, bounds=above).fun < level + 1e-5
        }
    return [rates[job] for job in range(count)]


@settings(max_examples=15, deadline=None)
@given(
    st.permutations(range(24)), st.lists(st.integers(2, 6), min_size=2, max_size=4), st.floats(1, 8), st.floats(1, 12)
)
def test_shares_match_a_linear_program(order, sizes, at_leaves, at_pods):
    own = [np.array(part) for part in np.split(order, np.cumsum(sizes))[:-1]]
    # Count an all-to-all pair by pair: each server sends its 8 links evenly to the job's others.
    flows = [
        [sum(8 / (len(job) - 1) for a in job for b in job if a // size == part != b // size) for job in own]
        for size in (4, 12)
        for part in range(24 // size)
    ]
    pods = site(24, oversubscription=at_leaves, network__racks_per_pod=12, network__oversubscription=at_pods)
    twin = started(pods, jobs_on(*(job + 1 for job in own), all_to_all_share=1.0))
    expected = lexicographic_max_min(np.array(flows), [32 / at_leaves] * 6 + [96 / at_pods] * 2)
    assert speeds(twin) == pytest.approx(expected, abs=1e-4)


def test_a_ring_leaves_a_leaf_once_for_each_rail_however_many_servers_are_there():
    assert [crossing_links(8 * inside, 64, 8, 0.0) for inside in (1, 4, 7)] == [8, 8, 8]


def test_jobs_slow_down_and_speed_up_as_others_start_and_end():
    # At half its bandwidth a job that communicates for half its time takes 1.5 times as long. So the second job
    # takes 1.5 h, and in those the first does 1 h of its work.
    jobs = jobs_on([1, 5], [2, 6], submit_s=[0, HOUR], duration_s=[4 * HOUR, HOUR], network_share=0.5)
    run = simulate(site(), Inputs.build(1, jobs=jobs))
    assert list((run.jobs["end"] - run.inputs.start).dt.total_seconds()) == pytest.approx([4.5 * HOUR, 2.5 * HOUR])
    assert list(run.jobs["congested_s"]) == pytest.approx([HOUR / 2, HOUR / 2])
    fabric = run.summary["fabric"]
    assert fabric["congested_gpu_hours"] == pytest.approx(16)
    assert [(one["link"], one["saturated_hours"], one["max_load"]) for one in fabric["links"]] == [
        (f"leaf-{leaf} to the spines", pytest.approx(1.5), 2) for leaf in (1, 2)
    ]
    assert run.summary["energy_balance_error"] < 1e-6
    free = simulate(site(oversubscription=1), Inputs.build(1, jobs=jobs)).series["gpu_kw"]
    assert run.series["gpu_kw"][18] < 0.8 * free[18], "GPUs that wait for the fabric draw less"


@pytest.mark.parametrize(
    ("failed", "share"),
    [
        (["spine"], 0.75),
        (["uplink-1", "uplink-6"], 0.75),
        (["uplink-1", "spine-1"], 0.75),
        (["uplink-2", "spine-1"], 0.5),
        (["uplink-9"], 1),
        (["core:all"], 1),
    ],
)
def test_a_failed_link_or_switch_is_felt_while_it_lasts(failed, share):
    twin = started(site(), jobs_on([1, 5]), faults=tuple(Fault(name, 30, 10) for name in failed))
    assert speeds(twin) == pytest.approx([share])
    twin.step(600)
    assert speeds(twin) == pytest.approx([1])


def test_a_job_without_any_path_stands_still_and_one_on_a_failed_leaf_starts_elsewhere():
    jobs = jobs_on([1, 5], duration_s=2 * HOUR)
    assert schedule(site(), jobs, faults=(Fault("spine:all", HOUR, 60),))["end_s"][0] == pytest.approx(3 * HOUR)
    run = simulate(site(), Inputs.build(1, jobs=jobs, faults=(Fault("leaf-1", HOUR), Fault("spine", 60, 1))))
    assert (run.jobs["stops"][0], run.jobs["state"][0], run.series["servers_down"].iloc[-1]) == (1, "finished", 4)
    assert run.events[0]["text"].endswith("pod-1 to the core: 75% of the bandwidth works")


def test_a_job_inside_an_nvlink_rack_sends_nothing_and_one_that_is_split_slows():
    racks = site(8, per_leaf=8, racks__per_rack=4, racks__nvlink=True)
    twin = started(racks, jobs_on([1, 2], [3, 5], network_share=0.5))
    nvlink_gb_per_s = twin.design.layout.groups[0].gpu.bus_gb_per_s
    assert speeds(twin) == pytest.approx([1, 0.5 + 0.5 * 50 / nvlink_gb_per_s])
    assert not link_rows(twin)["load"].any()


def leaves_by_job(twin):
    state, leaf_of, found = twin.state, twin.design.topology.leaf_of, {}
    for run in state.running[0, : state.jobs["runs_used"][0]]:
        at = run["allocation"] if run["job"] >= 0 else -1
        while at >= 0:
            found.setdefault(run["job"], []).append(leaf_of[state.allocation[0, at]["server"]])
            at = state.allocation[0, at]["next"]
    return {job: sorted(leaves) for job, leaves in found.items()}


@pytest.mark.parametrize(
    ("gpus", "unaware", "aware"),
    [(8, [0], [3]), (16, [0, 0], [0, 0]), (24, [0, 0, 1], [2, 2, 2]), (40, [0, 0, 1, 1, 1], [1, 1, 1, 1, 3]),
     (64, [0, 0, 1, 1, 1, 1, 2, 2], [1, 1, 1, 1, 2, 2, 2, 3])],
)  # fmt: skip
def test_a_topology_aware_job_takes_the_fewest_and_fullest_leaves(gpus, unaware, aware):
    # The four leaves have 2, 4, 3 and 1 servers free.
    jobs = pd.concat([jobs_on([1, 2], [9], [13, 14, 15]), job_table((10, HOUR, gpus))], ignore_index=True)
    for option, leaves in ((False, unaware), (True, aware)):
        assert leaves_by_job(started(site(16, scheduler__topology_aware=option), jobs))[3] == leaves


def test_a_topology_aware_job_stays_in_one_pod_and_small_jobs_still_share_servers():
    pods = site(16, network__racks_per_pod=8, scheduler__topology_aware=True)
    jobs = pd.concat([jobs_on([5, 6, 7], [9], [13]), job_table((5, HOUR, 48), (9, HOUR, 1), (9, HOUR, 1))])
    found = leaves_by_job(twin := started(pods, jobs.reset_index(drop=True)))
    assert (found[3], found[4], found[5]) == ([2, 2, 2, 3, 3, 3], [1], [1])
    assert twin.state.pool["count"][0, 0, 8] == 4


def test_the_dispatch_agent_sees_how_far_each_job_reaches():
    waiting = job_table((5, HOUR, 16), (5, HOUR, 32), (5, HOUR, 64))
    jobs = pd.concat([job_table((1, HOUR, 96)), waiting], ignore_index=True)
    pods = site(12, network__racks_per_pod=8, scheduler__queue="fifo")
    twin, task = started(pods, pd.concat([jobs_on([1, 5], [2, 9]), jobs], ignore_index=True)), DispatchTask(pods)
    seen = task.named(task.observe(twin))
    assert seen["span"][0, :7] == pytest.approx([2, 3, 3, 1, 2, 3, 0])
    assert seen["network_loss"][0, :3] == pytest.approx([0.5, 0.5, 0])


def test_with_full_bandwidth_a_fabric_changes_nothing_and_busy_sites_keep_their_books():
    fabric = {"network.fabric": {"servers_per_leaf": 8}, "faults.servers": True, "faults.per_1000_server_days": 100}
    plain, inputs = load_scenario("hybrid-40kw", days=3, load=0.9, settings=fabric | {"network.fabric": None}).only()
    full, _ = load_scenario("hybrid-40kw", days=3, settings=fabric).only()
    before, after = simulate(plain, inputs), simulate(full, inputs)
    assert "fabric" not in before.summary
    pd.testing.assert_frame_equal(after.jobs.drop(columns="congested_s"), before.jobs)
    tight = full.model_copy(update={"network": site(oversubscription=16, per_leaf=8).network})
    run = simulate(tight, inputs)
    lost = (run.jobs["congested_s"] * run.jobs["gpus"]).sum() / HOUR
    assert run.summary["fabric"]["congested_gpu_hours"] == pytest.approx(lost, rel=1e-5)
    assert lost > 100
    assert "Jobs that the fabric slowed" in run_report(run)


def coming_clash(true_hours):
    """One job crosses two full leaves. When the two beside it end, the waiting one has to cross with it."""
    jobs = jobs_on([1, 5], [2, 3, 4], [6, 7, 8], duration_s=true_hours * HOUR, limit_s=[40 * HOUR, 2 * HOUR, 2 * HOUR])
    waiting = job_table((1, true_hours * HOUR, 48, 40 * HOUR), network_share=1.0, all_to_all_share=0.0)
    return started(site(8), pd.concat([jobs, waiting], ignore_index=True).assign(user=["ann", "bo", "bo", "cy"]))


def test_the_forecast_sees_a_clash_that_has_not_begun_and_knows_no_true_run_time():
    twin = coming_clash(1)
    before, forecast = copy.deepcopy(twin), forecast_congestion(twin)
    assert not forecast.links["saturated"].any()
    assert list(forecast.links["jobs"]) == [[0], [0], []]
    assert forecast.saturated_share[0, 0] < 0.2
    assert forecast.saturated_share[:, 2:].tolist() == [[1, 1], [1, 1], [0, 0]]
    summary = forecast.summary()
    assert [one["link"] for one in summary["links"]] == ["leaf-1 to the spines", "leaf-2 to the spines"]
    assert [(one["user"], one["speed"], one["chance"]) for one in summary["jobs"]] == [("cy", None, 1), ("ann", 1, 1)]
    assert summary["jobs"][0]["expected_speed"] == pytest.approx(0.5)
    assert forecast_congestion(coming_clash(30)).summary() == summary
    assert twin.step(HOUR).tobytes() == before.step(HOUR).tobytes()


def test_a_forecast_needs_a_fabric_but_no_jobs():
    assert forecast_congestion(Twin(site(), Inputs.build(1))).summary()["links"] == []
    with pytest.raises(ConfigError, match="describes no fabric"):
        forecast_congestion(Twin(small_site(), Inputs.build(1)))


def test_leaves_number_servers_as_the_site_file_lists_them():
    racks = [{"server": name, "servers": 1, "per_rack": 1} for name in ("box", "8x-a100", "box")]
    leaves = [{"name": "a", "servers": [1, 2]}, {"name": "b", "servers": [3]}]
    mixed = small_site(racks=racks, network__fabric={"leaves": leaves, "leaf_oversubscription": 2})
    assert speeds(started(mixed, jobs_on([1, 3]))) == pytest.approx([0.5])
    assert started(mixed, jobs_on([3]), faults=(Fault("leaf-a"),)).readings["servers_down"] == 2


@pytest.mark.parametrize(
    ("servers", "said"), [([[1, 2], [3]], "leave out server 4"), ([[1, 2], [2, 3, 4]], "server 2 twice"),
                          ([[1, 2], [3, 4, 10**30]], "beyond the site's 4")],
)  # fmt: skip
def test_wrong_leaves_are_named(servers, said):
    leaves = [{"name": f"l{at}", "servers": own} for at, own in enumerate(servers)]
    with pytest.raises(ConfigError, match=said):
        check(small_site(network__fabric={"leaves": leaves}))


def test_headroom_can_add_servers_to_listed_leaves():
    leaves = [{"name": f"l{at}", "pod": f"p{at // 2}", "servers": [at + 1, at + 5]} for at in range(4)]
    listed = small_site(8, network__fabric={"leaves": leaves})
    inputs = load_scenario(listed, days=0.5).only()[1]
    assert headroom(listed, inputs, limit_kw=120).summary["servers"] > 8


def test_other_mistakes_are_named():
    with pytest.raises(ConfigError, match="rack 1 is one NVLink domain"):
        check(site(per_leaf=3, racks__per_rack=4, racks__nvlink=True))
    with pytest.raises(ValidationError, match="needs a"):
        small_site(scheduler__topology_aware=True)
    with pytest.raises(InputError, match="from 1 to 12"):
        started(site(), jobs_on([1, 13]))
    with pytest.raises(ConfigError, match=r"leaf \(3\), uplink \(12\), spine \(4\), core \(4\)"):
        started(site(), jobs_on([1]), faults=(Fault("spine-5"),))
