"""InfiniBand ports' counters, and the forecast of their traffic."""

import numpy as np
import pandas as pd
import pytest

from racktwin.errors import InputError
from racktwin.telemetry import forecast_ports, read_telemetry
from tests.helpers import ROOT

START = pd.Timestamp("2025-01-01", tz="UTC")


def counters(write, gbit_per_s):
    """Return a reading of one port that sent at these rates, for an hour each."""
    times = pd.date_range(START, periods=len(gbit_per_s) + 1, freq="h")
    frame = pd.DataFrame({"time": times, "ib_sent_bytes": np.r_[0, np.cumsum(gbit_per_s)] * 3600e9 / 8})
    return read_telemetry(write(frame.to_csv(index=False)))


def test_node_exporters_ports_are_read_across_a_reset_and_a_gap(write):
    lines = [
        f'node_infiniband_port_data_transmitted_bytes_total{{device="{port}",instance="n1"}} '
        f"{(step % 200) * 600 * gbit_per_s * 1e9 / 8} {int(START.timestamp() + 600 * step) * 1000}"
        for port, gbit_per_s in (("mlx5_0", 10), ("mlx5_1", 80))
        for step in (*range(200), *range(230, 289))
    ]
    file = write("\n".join([*lines, ""]), "ports.prom")

    forecast = forecast_ports(
        read_telemetry(file, map=["ib_sent_bytes=node_infiniband_port_data_transmitted_bytes_total"])
    )

    assert forecast.frame["device"].tolist() == ["mlx5_1/n1", "mlx5_0/n1"]
    assert forecast.frame["gbit_per_s"].tolist() == pytest.approx([80, 10])
    assert set(forecast.frame["time"]) == {START + pd.Timedelta(days=2)}


def test_the_example_map_names_each_counter(write):
    names = [
        "port_data_transmitted_bytes",
        "port_data_received_bytes",
        "port_transmit_wait",
        "symbol_error",
        "link_downed",
    ]
    file = write("".join(f'node_infiniband_{name}_total{{device="a"}} 1 1700000000000\n' for name in names), "m.prom")

    frame = read_telemetry(file, map=[str(ROOT / "examples/maps/infiniband.toml")]).frame

    assert frame.filter(like="ib_").shape == (1, 5)


def test_on_pure_noise_it_comes_near_the_mean_where_persistence_doubles_the_variance(write):
    scores = forecast_ports(counters(write, np.random.default_rng(0).normal(50, 5, 3000))).scores

    assert scores["forecast"]["rmse"] == pytest.approx(5, rel=0.07)
    assert scores["last_hour"]["rmse"] == pytest.approx(5 * 2**0.5, rel=0.07)


def test_too_little_data_is_refused(write):
    with pytest.raises(InputError, match="needs 24 hours"):
        forecast_ports(counters(write, [1.0] * 5))
    with pytest.raises(InputError, match="needs 24 hours"):
        forecast_ports(counters(write, []))
    with pytest.raises(InputError, match="--map ib_sent_bytes"):
        forecast_ports(read_telemetry(write("time,it_kw\n2025-01-01T00:00Z,5\n2025-01-01T01:00Z,6\n")))


def test_weights_that_lose_on_the_past_give_way_to_persistence(write):
    # Noise teaches the weights to smooth, which is wrong once the port holds each rate for six hours.
    rng = np.random.default_rng(0)
    rates = np.r_[rng.normal(50, 5, 600), rng.uniform(0, 100, 400).repeat(6)]

    forecast = forecast_ports(counters(write, rates))

    assert forecast.method == forecast.scores["method"] == "persistence"
    assert forecast.scores["forecast"] == forecast.scores["last_hour"]
    assert forecast.frame["gbit_per_s"].item() == pytest.approx(rates[-1])


def test_the_scored_hours_do_not_choose_the_method_that_is_scored(write):
    rng = np.random.default_rng(0)

    forecast = forecast_ports(counters(write, np.r_[rng.normal(50, 5, 2200), rng.uniform(0, 100, 100).repeat(6)]))

    assert (forecast.scores["method"], forecast.method) == ("weighted rates", "persistence")
    assert forecast.scores["forecast"]["rmse"] > forecast.scores["last_hour"]["rmse"]


def test_inspect_shows_the_forecast_beside_persistence(write, racktwin):
    frame = pd.DataFrame({"time": pd.date_range(START, periods=48, freq="h"), "ib_sent_bytes": np.arange(48) * 9e12})
    file = write(frame.to_csv(index=False))

    forecast = racktwin(f"inspect {file} --forecast-ports --json")["port_forecast"]
    shown = racktwin(f"inspect {file} --forecast-ports")

    assert [port["gbit_per_s"] for port in forecast["ports"]] == pytest.approx([20])
    assert forecast["ports"][0]["time"] == "2025-01-02T23:00:00+00:00"
    assert "20.00" in shown and "persistence of the last hour" in shown
