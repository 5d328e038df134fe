"""Failure models: no leaks, honest scores, and files that hold."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from racktwin.errors import ConfigError, InputError
from racktwin.telemetry import failures
from racktwin.telemetry.failures import Fleet, anomalies, evaluate_model, evaluate_training, load_model, read_fleet
from racktwin.telemetry.failures.classifier import Aim
from racktwin.telemetry.failures.features import columns
from racktwin.telemetry.failures.leaks import find_leaks
from racktwin.telemetry.failures.scoring import Scored
from racktwin.telemetry.failures.selection import fit

DAY, WEEK = 86_400.0, 7 * 86_400.0
START = pd.Timestamp("2024-01-01", tz="UTC")


def disks(seed=0, count=400, days=40, failing=60, warned=0.7):
    """Daily SMART rows. Most failing disks gain pending sectors in their last week; some sound ones hold a few."""
    rng, parts = np.random.default_rng(seed), []
    for disk in range(count):
        last = rng.integers(8, days) if disk < failing else days - 1
        day = np.arange(last + 1)
        growing = (day > last - 8) * (disk < warned * failing)
        parts.append(pd.DataFrame({
            "time": START + pd.to_timedelta(day, unit="D"), "device": f"disk-{disk:03d}",
            "smart_197_raw": rng.poisson(0.2) + np.cumsum(rng.poisson(4.0 * growing)).astype(float),
            "smart_194_raw": np.where(rng.random(len(day)) < 0.05, np.nan, rng.normal(30, 3, len(day)).round()),
            "smart_9_raw": rng.integers(1000, 30_000) + 24.0 * day, "failure": (day == last) * (disk < failing),
        }))  # fmt: skip
    return pd.concat(parts, ignore_index=True)


@pytest.fixture(scope="module")
def model():
    return failures.train_model(Fleet(disks()))


@pytest.mark.slow
def test_it_finds_the_warned_failures_of_a_fleet_that_it_never_saw(model):
    scores = evaluate_model(model, Fleet(disks(seed=1)))

    assert 0.65 <= scores["at_threshold"]["recall"] <= 0.8 and scores["at_threshold"]["false_alarm_share"] < 0.03
    assert scores["at_threshold"]["median_lead_days"] >= 6
    risk, failed = (sum(band[name] * band["rows"] for band in scores["calibration"]) for name in ("risk", "failed"))
    assert risk == pytest.approx(failed, rel=0.2)


@pytest.mark.slow
def test_shuffled_labels_score_at_chance():
    frame, rng = disks(count=600, failing=0), np.random.default_rng(0)
    erring = frame["device"] < "disk-100"
    frame.loc[erring, "smart_197_raw"] += frame[erring].groupby("device").cumcount()
    events = frame[frame["time"] > START + pd.Timedelta(days=7)].sample(120, random_state=rng)[["time", "device"]]

    scores = evaluate_training(Fleet(frame, events), repeats=1)

    assert scores["pr_auc"] < 1.5 * scores["chance"] and abs(scores["roc_auc"] - 0.5) < 0.08


def test_changing_later_rows_changes_no_earlier_prediction(model):
    frame, cut = disks(seed=2), START + pd.Timedelta(days=20)
    later = frame["time"] > cut
    changed = frame.assign(
        smart_197_raw=frame["smart_197_raw"] + 50 * later, smart_194_raw=frame["smart_194_raw"] + 9 * later
    )
    changed["failure"] = np.where(later, 1, frame["failure"])

    whole, other, short = (model.predict(Fleet(one), all_times=True) for one in (frame, changed, frame[~later]))

    for table in (other, short):
        pd.testing.assert_frame_equal(table[table["time"] <= cut], whole[whole["time"] <= cut])


def test_the_failure_row_is_never_scored_and_leavers_are_censored():
    day = np.arange(12)
    stays = {"fails": 10, "leaves": 9, "stays": 12}
    frame = pd.concat(
        pd.DataFrame({"time": START + pd.to_timedelta(day[:n], unit="D"), "device": name, "smart_5_raw": 1.0})
        for name, n in stays.items()
    )
    fleet = Fleet(frame, pd.DataFrame({"time": [START + pd.Timedelta(days=9)], "device": ["fails"]}))

    rows = fleet.rows(fleet.signals, DAY)
    labels = {
        name: np.nan_to_num(rows.labels(WEEK)[rows.device == at], nan=-1).tolist() for at, name in enumerate(stays)
    }

    assert labels == {"fails": [0] * 2 + [1] * 7, "leaves": [0] * 2 + [-1] * 7, "stays": [0] * 5 + [-1] * 7}


def test_features_match_pandas_on_a_fleet_with_gaps():
    frame = disks(count=30, failing=10).sample(frac=0.85, random_state=0)
    fleet = Fleet(frame)
    rows = fleet.rows(fleet.signals, DAY)
    names = [(signal.name, kind) for signal, kind in columns(rows.signals)]
    wide = frame.pivot(index="time", columns="device", values="smart_197_raw").asfreq("D").ffill().bfill()

    for lag in (1, 3, 7):
        expected = (wide - wide.shift(lag).bfill()).to_numpy()[
            ((rows.time_s - START.timestamp()) / DAY).astype(int), rows.device
        ]
        assert rows.features[:, names.index(("smart_197_raw", f"rise_{lag}"))].tolist() == expected.tolist()


def test_scores_match_scikit_learn_and_a_count_by_hand():
    fleet = Fleet(disks())
    rows = fleet.rows(fleet.signals, DAY)
    scored = Scored(rows, WEEK, rows.features[:, 0] + np.random.default_rng(0).integers(0, 9, len(rows.device)))
    known = ~np.isnan(scored.labels) & (rows.time_s <= fleet.time_s.max() - WEEK)
    threshold = scored.threshold(0.05)

    assert scored.average_precision == pytest.approx(
        average_precision_score(scored.labels[known], scored.scores[known])
    )
    alarmed = {device for device in rows.device[scored.scores > threshold] if device >= 60}
    assert scored.alarms(threshold)["false_alarms"] == len(alarmed) <= 0.05 * 340
    assert scored.threshold(miss_cost=1000) < scored.threshold(miss_cost=0.01)


@pytest.mark.slow
def test_the_later_time_split_learns_nothing_from_after_its_cut():
    frame, cut = disks(failing=120), START + pd.Timedelta(days=28)
    other = frame.assign(
        smart_194_raw=frame["smart_194_raw"] + 30 * (frame["time"] > cut) * (frame["device"] < "disk-050")
    )

    first, second = (evaluate_training(Fleet(one), test_from=cut) for one in (frame, other))

    assert first["threshold"] == second["threshold"] and first["start"] == cut.isoformat() and first["pr_auc"] > 0.5


@pytest.mark.slow
def test_a_saved_model_predicts_as_the_fitted_pipeline_did_and_holds_no_pickle(model, tmp_path):
    fleet, other = Fleet(disks()), Fleet(disks(seed=3))
    fitted = fit(fleet.rows(model.signals, DAY), Aim(), seed=0)
    model.save(tmp_path)

    risks = load_model(tmp_path).predict(other, all_times=True)["risk"]

    assert risks.tolist() == pytest.approx(fitted.risk(other.rows(model.signals, DAY)).tolist(), rel=1e-3, abs=1e-6)
    assert sorted(path.name for path in tmp_path.iterdir()) == [".racktwin.lock", "model.json", "model.onnx"]


@pytest.mark.parametrize(
    ("change", "words"), [({"format": 3}, "format 3"), ({"sha256": ""}, "not the file"), ({"typical": [1]}, "damaged")]
)
def test_a_damaged_or_newer_model_is_refused(model, tmp_path, change, words):
    model.save(tmp_path)
    (tmp_path / "model.json").write_text(json.dumps(json.loads((tmp_path / "model.json").read_text()) | change))

    with pytest.raises(ConfigError, match=words):
        load_model(tmp_path)


def test_a_risk_list_gives_the_reason_and_a_missing_column_is_named(model):
    frame = disks(seed=4, failing=0)
    frame.loc[frame["device"] == "disk-123", "smart_197_raw"] = np.r_[np.zeros(35), 4, 9, 13, 16, 20]

    first = model.predict(Fleet(frame)).iloc[0]

    assert (first["device"], first["alarm"]) == ("disk-123", True)
    assert first["reasons"].startswith("pending sectors (SMART 197): 20, +20 in 7 days")
    with pytest.raises(InputError, match="needs smart_194_raw"):
        model.predict(Fleet(frame.drop(columns="smart_194_raw")))


def test_columns_that_reveal_the_date_or_the_label_are_named_and_left_out():
    frame = disks()
    doomed = frame.groupby("device")["failure"].transform("max")
    frame = frame.assign(batch=frame["time"].dt.day_of_year, ticket=np.where(doomed, 7.0, np.nan))
    frame["ticket"] = frame["ticket"].where(frame.groupby("device").cumcount(ascending=False) <= 7)

    safe, warnings = find_leaks(Fleet(frame), WEEK)

    assert [signal.name for signal in safe] == ["smart_197_raw", "smart_194_raw", "smart_9_raw"]
    assert [warning.split(" (")[0] for warning in warnings] == [
        "batch reveals the date",
        "ticket alone tells which devices fail",
    ]


def test_too_few_failures_point_to_anomalies_which_find_the_gpu_that_is_hot_for_its_power():
    rng, time = np.random.default_rng(0), pd.date_range(START, periods=48, freq="h").repeat(64)
    gpu = np.tile(np.arange(64), 48)
    watts = np.where(gpu == 21, 200.0, rng.uniform(100, 700, 64)[gpu])
    degrees = 25 + 0.07 * watts + 12 * (gpu // 8 == 5) + 14 * (gpu == 21) + rng.normal(0, 0.5, len(gpu))
    fleet = Fleet(
        pd.DataFrame({"time": time, "device": [f"n{g // 8}/{g % 8}" for g in gpu], "gpu_w": watts, "gpu_c": degrees})
    )

    first = anomalies(fleet).iloc[0]

    assert first["device"] == "n2/5" and "above what power and neighbours explain" in first["reasons"]
    with pytest.raises(InputError, match=r"has 0 failures.*failures anomalies"):
        failures.train_model(fleet, 1)


def test_any_columns_and_a_ticket_file_do(write):
    frame = disks().rename(columns={"device": "Serial Number", "smart_197_raw": "Bearing noise", "time": "Date"})
    tickets = frame[frame["failure"] == 1].rename(columns={"Date": "opened"})[["opened", "Serial Number"]]
    readings = write(
        frame[["Date", "Serial Number", "Bearing noise"]].assign(model="X").to_csv(index=False, sep=";", decimal=",")
    )

    fleet = read_fleet(readings, events=write(tickets.to_csv(index=False) + "2024-01-09,unknown-disk\n", "tickets.csv"))

    assert [signal.name for signal in fleet.signals] == ["bearing_noise"] and np.isfinite(fleet.fails_s).sum() == 60
    assert "1 failure event was left out for naming no device that has readings" in fleet.notes
    with pytest.raises(InputError, match="No failure event names a device"):
        read_fleet(readings, events=write("time,host\n2024-01-09,other\n", "tickets.csv"))


def test_a_service_history_gives_age_and_position_from_the_past_only(write):
    head = "SN,location,insert,remove,event\n001,r1c2s3,2020-01-01,2020-07-01,\n002,r1c0s4,2020-01-01,2022-01-01,\n"
    last = "001,r9c1s0,2021-01-01,2021-12-01,{}\n"

    failed, sound = (read_fleet(write(head + last.format(event))) for event in ("DBE", ""))

    row = failed.frame[(failed.frame["device"] == "001") & (failed.frame["time"] > "2021")].iloc[0]
    assert row["age_days"] == 182 + (row["time"] - pd.Timestamp("2021", tz="UTC")).days and row["position_1"] == 9
    assert failed.fails_s.tolist() == [pd.Timestamp("2021-12-01", tz="UTC").timestamp(), np.inf]
    pd.testing.assert_frame_equal(*(one.frame[one.frame["time"] <= "2021-12-01"] for one in (failed, sound)))


@pytest.mark.slow
def test_on_backblaze_the_rules_score_as_published_and_the_model_beats_them(data):
    scores = evaluate_training(read_fleet(data / "failures/backblaze_2013_fleet_daily.csv.gz"), repeats=1)

    level, growth = (scores["rules"][name] for name in ("sum of error counters", "their recent growth"))
    assert (scores["failures"], round(level["recall_at_budget"], 2), round(growth["recall_at_budget"], 2)) == (
        53,
        0.49,
        0.42,
    )
    assert scores["pr_auc"] > growth["pr_auc"] > level["pr_auc"] and 0.4 < scores["recall_at_budget"] < 0.7


def test_a_file_of_last_days_is_refused_with_its_leaks(data):
    with pytest.raises(InputError, match=r"(?s)has 0 failures.*smart_9_raw reveals the date"):
        failures.train_model(read_fleet(data / "failures/backblaze_2019_ST8000DM002_last_day.csv.gz"))


def test_a_column_filled_in_afterwards_is_left_out():
    frame = disks(count=80, failing=20)

    safe, warnings = find_leaks(
        Fleet(frame.assign(rma=frame.groupby("device")["failure"].transform("max") * 1.0)), WEEK
    )

    assert "rma" not in [signal.name for signal in safe] and any(text.startswith("rma alone") for text in warnings)


def test_a_repaired_device_is_ranked_again():
    frame = disks(count=8, failing=0)
    tickets = pd.DataFrame({"device": ["disk-001", "disk-002"], "time": START + pd.to_timedelta([5, 39], unit="D")})

    listed = set(failures.anomalies(Fleet(frame, tickets))["device"])

    assert "disk-001" in listed and "disk-002" not in listed
