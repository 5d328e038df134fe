"""Devices that fail more than once or together, logs of errors, and rules in the trees' place."""

import numpy as np
import pandas as pd
import pytest

from racktwin.errors import InputError
from racktwin.telemetry.failures import Fleet, evaluate_model, evaluate_training, load_model, read_fleet, train_model
from racktwin.telemetry.failures.fleet import signal_values
from racktwin.telemetry.failures.leaks import find_leaks
from racktwin.telemetry.failures.scoring import Scored
from tests.helpers import ROOT

DAY = 86_400.0
START = pd.Timestamp("2024-01-01", tz="UTC")
LOG = """time,host,gpu,ecc_type
2024-01-01 05:00,a,0,CE
2024-01-01 06:00,a,0,ce
2024-01-02 09:00,b,1,UER
2024-01-03 01:00,a,0,UEO
2024-01-04 12:00,a,0,UER
2024-01-04 12:10,a,0,UER
"""


def daily(devices, days):
    grid = pd.MultiIndex.from_product([devices, pd.date_range(START, periods=days)], names=["device", "time"])
    return grid.to_frame(index=False)


def tickets(devices, days):
    return pd.DataFrame({"device": devices, "time": START + pd.to_timedelta(days, unit="D")})


def test_a_device_is_scored_again_once_it_reports_in_full():
    frame = daily(["a"], 12).assign(smart_5_raw=np.arange(12.0), memory=[1.0] * 3 + [np.nan] * 3 + [1.0] * 6)
    # The second ticket comes while it is still down.
    fleet = Fleet(frame, tickets("a", [2.5, 4.5, 9.5]))

    rows = fleet.rows(fleet.signals, DAY)

    assert ((rows.time_s - START.timestamp()) / DAY).tolist() == [0, 1, 2, 6, 7, 8, 9, 10, 11]
    assert np.nan_to_num(rows.labels(2 * DAY), nan=-1).tolist() == [0, 1, 1, 0, 0, 1, 1, -1, -1]
    assert rows.features[:, -2].tolist() == [0, 0, 0, 2, 2, 2, 2, 3, 3]
    assert rows.features[:, 1].tolist() == [0, 1, 1, 0, 1, 1, 1, 0, 1], "a rise does not reach back past a repair"
    assert not len(Fleet(frame[:6], tickets("a", [2.5])).latest(fleet.signals, DAY).device)


def test_a_column_that_goes_blank_at_a_failure_is_left_out():
    frame = daily(list("abcd"), 30).assign(fan=1.0)
    frame["memory"] = np.where(frame["time"].dt.day.between(11, 15), np.nan, 1.0)

    safe, warnings = find_leaks(Fleet(frame, tickets(list("abcd"), [11.5] * 4)), DAY)

    assert "memory" not in [signal.name for signal in safe] and warnings[0].startswith("memory goes blank")


@pytest.mark.slow
def test_a_hosts_gpus_do_not_give_away_each_others_failures():
    rng, hosts = np.random.default_rng(0), [f"n{at:02d}" for at in range(60)]
    frame = daily([f"{host}/{gpu}" for host in hosts for gpu in range(8)], 12)
    for name in "uvw":
        frame[name] = np.repeat(rng.normal(size=(60, 1, 12)), 8, axis=1).ravel()
    failed = tickets(hosts[:40], rng.integers(3, 11, 40) + 0.5)
    apart = Fleet(frame.assign(device=frame["device"].str.replace("/", "-")), pd.concat(
        failed.assign(device=failed["device"] + f"-{gpu}") for gpu in range(8)
    ))  # fmt: skip

    held_out, leaking = (evaluate_training(fleet, 1, repeats=1) for fleet in (Fleet(frame, failed), apart))

    assert leaking["roc_auc"] > 0.9 and held_out["roc_auc"] < 0.7
    assert "the 320 failures are 40 incidents" in held_out["warnings"][-1]


def relapsing(seed):
    """Sensors say nothing, and a device that has just failed is likely to fail again."""
    rng, frame, failures = np.random.default_rng(seed), daily([f"d{at:03d}" for at in range(150)], 60), []
    for device in frame["device"].unique():
        day = rng.exponential(150)
        while day < 59:
            failures.append((device, day))
            day += rng.exponential(6 if rng.random() < 0.7 else 300)
    return Fleet(frame.assign(noise=rng.normal(size=len(frame))), tickets(*map(list, zip(*failures, strict=True))))


@pytest.mark.slow
def test_repeated_failures_are_learned_from_and_a_rule_that_wins_is_the_model(tmp_path):
    train_model(relapsing(0)).save(tmp_path)
    model, other = load_model(tmp_path), relapsing(1)

    scores, first = evaluate_model(model, other), model.predict(other).iloc[0]

    assert scores["chosen"] == "recent failures" and model.record["pr_auc"] > model.record["trees"]["pr_auc"]
    assert scores["pr_auc"] == pytest.approx(scores["rules"]["recent failures"]["pr_auc"])
    assert scores["pr_auc"] > 2 * scores["chance"] and first["reasons"].startswith("recent failures")
    risk, failed = (sum(band[name] * band["rows"] for band in scores["calibration"]) for name in ("risk", "failed"))
    assert risk == pytest.approx(failed, rel=0.3)
    assert model.misfits(other) == [] and "Add --events" in model.misfits(Fleet(other.frame))[0]


def test_the_share_in_the_riskiest_hosts_by_hand():
    frame = daily([f"n{host:02d}/{gpu}" for host in range(40) for gpu in range(2)], 1).assign(fan=1.0)
    fleet = Fleet(frame, tickets(["n00/1", "n01/0", "n39/0"], [0.5] * 3))
    rows, scores = fleet.rows(fleet.signals, DAY), np.zeros(80)
    scores[0], scores[[2, 4, 6, 8]] = 9, 5

    # Two hosts are 5%. The first has one place, by its other GPU, and four tie for the second.
    assert Scored(rows, DAY, scores).share_in_riskiest_hosts() == pytest.approx((1 + 1 / 4 + 0) / 3)
    assert Scored(rows[rows.device < 30], DAY, scores[:30]).share_in_riskiest_hosts() is None


def test_an_error_log_is_read_from_each_devices_first_error(write):
    fleet = read_fleet(write(LOG))

    read = fleet.frame.assign(time=fleet.frame["time"].dt.day)[["device", "time", "ecc_corrected", "ecc_uncorrected"]]
    assert read.to_numpy().tolist() == [
        *(["a/0", day, 2, deferred] for day, deferred in ((2, 0), (3, 0), (4, 1), (5, 1))),
        *(["b/1", day, 0, 0] for day in (3, 4, 5)),
    ]
    assert fleet.fails_s.tolist() == [pd.Timestamp("2024-01-04 12:00Z").timestamp(), np.inf]
    assert signal_values(fleet, fleet.signals[-2]).tolist() == [0, 0, 0, 1, 1, 1, 1]
    with pytest.raises(InputError, match="line 5: 'odd' is no type of error"):
        read_fleet(write(LOG.replace("UEO", "odd")))


def test_a_ticket_may_list_a_hosts_gpus(write):
    rows = "".join(f"2024-01-0{day},a,{gpu},u{gpu},50\n" for day in (1, 2) for gpu in range(3))
    readings = write(f"time,host,gpu,uuid,gpu_temp\n{rows}")
    events = write("time,host,gpus\n2024-01-03,a,0 2\n", "tickets.csv")

    by_slot, by_uuid = (read_fleet(readings, events=events, map=given) for given in (["device=host+gpu"], []))

    assert np.isfinite(by_slot.fails_s).tolist() == [True, False, True]
    assert any("--map device=HOST+GPU" in note for note in by_uuid.notes)


@pytest.mark.slow
def test_gwdg_is_scored_only_while_its_gpus_are_on_the_bus(data):
    file, onsets = data / "failures/gwdg_gpu_10min.parquet", data / "failures/gwdg_xid79_onsets.csv"
    fleet = read_fleet(file, events=onsets, map=[str(ROOT / "examples/maps/gwdg.toml")])
    raw = pd.read_parquet(file).query("xid_errors == 79")
    off = pd.MultiIndex.from_arrays([raw["node"] + "/" + raw["gpu"].astype(str), raw["time"]])

    scores = evaluate_training(fleet, 1, repeats=1)

    assert not pd.MultiIndex.from_frame(fleet.frame[["device", "time"]])[fleet.spells.of_reading >= 0].isin(off).any()
    assert scores["failures"] == 44 and "fb_used" not in scores["signals"] and scores["roc_auc"] < 0.75


@pytest.mark.slow
def test_on_all_of_titan_the_trained_model_is_a_rule_of_age(data):
    assert train_model(read_fleet(data / "failures/titan_gpu_history.csv.gz"), 90).record["chosen"].startswith("age")


def test_the_date_alone_ranks_no_better_than_chance():
    # A device fails every other day to the end. In the last ten days, only the rows before a failure have a label.
    devices = [f"d{at:03d}" for at in range(200)]
    fleet = Fleet(daily(devices, 40).assign(fan=1.0), tickets(devices[:20], np.arange(20) * 2 + 0.5))
    rows = fleet.rows(fleet.signals, DAY)

    ranking = Scored(rows, 10 * DAY, rows.time_s).ranking()

    assert ranking["pr_auc"] < 1.2 * ranking["chance"]


@pytest.mark.slow
@pytest.mark.parametrize(("changed_day", "chosen"), [(200, "trees"), (177, "age")])
def test_trees_that_lose_on_the_latest_time_give_way_to_the_rule(changed_day, chosen):
    # Hot devices fail for most of the time, and then old ones.
    rng, devices = np.random.default_rng(0), np.array([f"d{at:04d}" for at in range(4000)])
    heat, age, days = rng.uniform(30, 90, 4000), rng.uniform(0, 3000, 4000), np.arange(200)
    prone = np.where(days < changed_day, (heat > 78)[:, None], (age > 2000)[:, None])
    fails = rng.random(prone.shape) < prone * np.where(days < changed_day, 0.008, 0.003)
    frame = daily(devices, 200).assign(
        fan=heat.repeat(200), age_days=(age[:, None] + days).ravel(), failure=fails.ravel().astype(int)
    )
    serving = (fails.cumsum(1) - fails == 0).ravel()

    assert train_model(Fleet(frame[serving]), 3).record["chosen"] == chosen
