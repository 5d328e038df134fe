import numpy as np
import pandas as pd
import pytest

from racktwin.errors import ConfigError, InputError
from racktwin.telemetry import load_scenario
from racktwin.telemetry.scenarios import synthetic
from racktwin.twin import simulate
from tests.helpers import ROOT


def hourly(first, values, column="carbon_g_per_kwh"):
    times = pd.date_range(first, periods=len(values), freq="h", tz="UTC")
    return pd.DataFrame({"time": times, column: values}).dropna().to_csv(index=False)


def inputs(**options):
    return load_scenario("air-12kw", **options).only()[1]


def offered_share(given):
    jobs = given.jobs
    inside_s = (jobs["submit_s"] + jobs["duration_s"]).clip(0, given.duration_s) - jobs["submit_s"].clip(
        0, given.duration_s
    )
    return ((inside_s * jobs["gpus"]).sum() / given.duration_s + given.outside["inference_gpus"].mean()) / 1024


def test_an_input_that_does_not_cover_the_run_is_an_error_with_both_spans(write):
    with pytest.raises(
        InputError, match=r"covers 2023-03-01 00:00 to 2023-03-02 23:00.*run is 2023-03-01 00:00 to 2023-03-05 00:00"
    ):
        inputs(carbon=write(hourly("2023-03-01", [100] * 48)), start="2023-03-01", days=4)


def test_short_gaps_and_ends_are_filled_from_the_past_and_counted(write):
    given = inputs(
        carbon=write(hourly("2023-03-01 05:00", [100] * 5 + [None] * 3 + [200] * 11)), start="2023-03-01", days=2
    )

    assert given.outside["carbon_g_per_kwh"][::12].tolist() == pytest.approx([100] * 13 + [200] * 35)
    assert given.origins["carbon"].notes[-3:] == (
        "filled 5 h at the start",
        "filled 3 h in 1 gap",
        "filled 24 h at the end",
    )


def test_a_long_gap_is_an_error_only_inside_the_run(write):
    path = write(hourly("2023-03-01", [100] * 48 + [None] * 30 + [100] * 48))

    assert inputs(carbon=path, start="2023-03-01", days=2).outside["carbon_g_per_kwh"].mean() == pytest.approx(100)
    with pytest.raises(InputError, match="Gaps of up to 24 h"):
        inputs(carbon=path, start="2023-03-01", days=4)


def test_the_period_defaults_to_what_the_files_cover_and_the_rest_is_synthetic(write):
    given = inputs(
        carbon=[write(hourly("2023-03-01", [100] * 24), "a.csv"), write(hourly("2023-03-02", [300] * 24), "b.csv")]
    )

    assert (given.start, given.end) == (pd.Timestamp("2023-03-01 00:00Z"), pd.Timestamp("2023-03-03 00:00Z"))
    assert given.outside["carbon_g_per_kwh"].mean() == pytest.approx(200)
    assert {name for name, origin in given.origins.items() if not origin.synthetic} == {"carbon"}


def test_average_and_marginal_carbon_are_never_joined(write):
    files = [write(hourly("2023-03-01", [100] * 24), "a.csv"), write(hourly("2023-03-02", [0.3] * 24, "moer"), "b.csv")]

    with pytest.raises(InputError, match="differ in carbon_basis"):
        inputs(carbon=files)


def test_a_typical_year_serves_any_dates_and_a_leap_day(data):
    weather = data / "weather/USA_IL_Chicago-OHare.Intl.AP.725300_TMY3.epw.gz"
    winters = [
        inputs(weather=weather, it_load=0, start=f"{year}-12-01", days=100).outside["dry_bulb_c"]
        for year in (2021, 2031)
    ]

    assert winters[0][: 288 * 89] == pytest.approx(winters[1][: 288 * 89])
    assert winters[0][288 * 91 : 288 * 99] == pytest.approx(winters[1][288 * 92 : 288 * 100])


TRACE = "submit,duration_s,gpus,team,site\n" + "".join(
    f"2017-10-{day:02} 09:00,{3600 * day},{day % 4 + 1},t{day % 2},\n" for day in range(4, 18)
)


def test_a_trace_from_other_dates_moves_by_whole_weeks(write):
    given = inputs(jobs=write(TRACE), start="2023-06-01", days=30)
    first = given.start + pd.Timedelta(seconds=given.jobs["submit_s"][0])

    assert (first, len(given.jobs)) == (pd.Timestamp("2023-06-07 09:00Z"), 14)  # a Wednesday, as in the trace
    assert (given.jobs["limit_s"] / given.jobs["duration_s"]).between(1, 3).all()
    assert set((70 + 630 * given.jobs["gpu_util"]).round()) == {350, 500, 650}


@pytest.mark.parametrize("load", [0.05, 0.7, 1.3])
def test_load_repeats_a_trace_to_that_share_of_capacity(write, load):
    assert offered_share(inputs(jobs=write(TRACE), load=load, days=21)) == pytest.approx(load, rel=0.005)


@pytest.mark.slow
def test_philly_loops_from_25_september_and_trains_on_its_first_six_weeks(data):
    train, test = (inputs(jobs=data / "jobs/philly.csv.gz", load=0.7, days=60, part=part) for part in ("train", "test"))

    assert offered_share(train) == pytest.approx(0.7, rel=0.01)
    assert any("before 2017-09-25" in note for note in train.origins["jobs"].notes)
    assert "the train part: jobs before 2017-11-06" in train.origins["jobs"].notes
    assert not set(train.jobs["id"]) & set(test.jobs["id"])


def test_synthetic_inputs_are_seeded_and_do_not_depend_on_the_window():
    week, again, other, longer = inputs(), inputs(), inputs(seed=1), inputs(start="2022-12-01", days=200)

    assert week.jobs.equals(again.jobs) and week.outside.tobytes() == again.outside.tobytes()
    assert not np.allclose(week.outside["dry_bulb_c"], other.outside["dry_bulb_c"])
    assert longer.outside["dry_bulb_c"][288 * 186 : 288 * 193] == pytest.approx(week.outside["dry_bulb_c"], abs=1e-3)
    assert offered_share(week) == pytest.approx(0.7, rel=0.03)


def test_synthetic_jobs_resemble_philly():
    jobs = synthetic.jobs()
    work, arrivals = jobs["gpus"] * jobs["duration_s"], jobs.set_index("submit").resample("h").size()
    weekend = arrivals.index.day_of_week >= 5

    assert np.log(jobs["duration_s"]).agg(["mean", "std"]).tolist() == pytest.approx([6.79, 2.16], abs=0.15)
    assert work[jobs["duration_s"] > 86_400].sum() / work.sum() == pytest.approx(0.86, abs=0.05)
    assert 0.5 < arrivals[weekend].mean() / arrivals[~weekend].mean() < 0.65
    assert arrivals.var() / arrivals.mean() > 10


@pytest.mark.parametrize(
    ("region", "zone"), [("texas", "US-TEX-ERCO"), ("pjm", "US-MIDA-PJM"), ("germany", "DE-LU"), ("singapore", "SG")]
)
def test_synthetic_regions_resemble_their_real_years(data, region, zone):
    year = {"it_load": 0, "start": "2023-01-01", "days": 365}
    real = inputs(
        weather=data / f"weather/open-meteo_{zone}_2023.json", carbon=data / f"carbon/{zone}_2023_hourly.csv", **year
    ).outside
    made = inputs(weather=f"synthetic:{region}", carbon=f"synthetic:{region}", **year).outside

    for name, slack in (("dry_bulb_c", 3), ("wet_bulb_c", 3), ("carbon_g_per_kwh", 70)):
        assert np.percentile(made[name], [10, 50, 90]) == pytest.approx(
            np.percentile(real[name], [10, 50, 90]), abs=slack
        )


def test_a_scenario_shares_jobs_among_sites_and_reads_paths_beside_itself(write):
    write(TRACE.replace("t0,\n", "t0,west\n"), "jobs.csv")
    write(hourly("2023-03-01", [50] * 400, "price_per_mwh"), "price.csv")
    text = """start = 2023-03-01
days = 14
jobs = "jobs.csv"
[[sites]]
name = "east"
site = "air-12kw"
price = { file = "price.csv" }
[[sites]]
name = "west"
site = "liquid-100kw"
set = { "power.redundancy" = "N" }
"""
    (_, east), (west_site, west) = load_scenario(write(text, "two.toml")).sites.values()

    assert len(east.jobs) + len(west.jobs) == 14 and set(east.jobs["team"]) == {"t1"}
    assert east.outside["price_per_mwh"].mean() == pytest.approx(50) and west_site.power.redundancy == "N"
    with pytest.raises(ConfigError, match="cannot stand beside"):
        load_scenario(write("it_load = 0.5\n" + text, "both.toml"))
    with pytest.raises(ConfigError, match="Did you mean 'weather'"):
        load_scenario(write(text + 'wether = "x"', "typo.toml"))


def test_a_scenario_schedules_faults():
    run = simulate(*load_scenario(ROOT / "examples/outage.toml").only())
    on_generator = run.series.set_index("time").query("generator_kw > 0").index

    assert (on_generator[0], on_generator[-1]) == (pd.Timestamp("2023-07-12 19:00Z"), pd.Timestamp("2023-07-12 21:55Z"))
    assert run.summary["fuel_l"] > 0 == run.summary["unserved_kwh"]


def test_a_fault_outside_the_run_is_a_warning():
    run = simulate(*load_scenario(ROOT / "examples/outage.toml", start="2023-01-01", days=1).only())

    assert "'utility' at 2023-07-12 19:00 lies outside the run" in run.summary["warnings"][1]


def test_a_job_in_two_exports_runs_once_and_in_full(write):
    head = "id,submit,duration_s,gpus\n"
    files = [
        write(head + "1,2023-05-31,100,1\n2,2023-05-31,50,1\n", "may.csv"),
        write(head + "1,2023-05-31,900,1\n", "june.csv"),
    ]

    assert sorted(inputs(jobs=files).jobs["duration_s"]) == [50, 900]


def test_without_days_a_shifted_trace_runs_whole(write):
    assert len(inputs(jobs=write(TRACE), start="2023-06-01").jobs) == 14


def test_each_site_gets_its_own_synthetic_work_and_a_big_job_a_site_that_holds_it(write):
    path = write('days = 2\n[[sites]]\nsite = "air-12kw"\n[[sites]]\nsite = "llama3-16k"\n', "two.toml")
    (_, small), (_, large) = load_scenario(path).sites.values()
    big = write("submit,duration_s,gpus\n2023-06-05,60,2048\n")

    assert offered_share(small) == pytest.approx(0.7, rel=0.03) and large.jobs["gpus"].tolist() == [16_384]
    assert [len(given.jobs) for _, given in load_scenario(path, jobs=big).sites.values()] == [0, 1]


@pytest.mark.parametrize("racks", [[("8x-h100", 1)], [("8x-h100", 8), ("8x-a100", 200)]])
def test_the_synthetic_mix_suits_tiny_and_lopsided_sites(racks):
    settings = {"racks": [{"server": server, "servers": count, "per_rack": 1} for server, count in racks]}

    summary = simulate(*load_scenario("air-12kw", settings=settings).only()).summary

    assert summary["jobs_too_big"] == summary["unserved_gpu_hours"] == 0 < summary["jobs_finished"]
