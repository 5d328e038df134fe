"""Fit and score the all-reduce model and `plan training --mfu auto`.

    RACKTWIN_DATA=... python benchmarks/training_plan.py [--write]

The folder holds network/nccl_single_node.csv.gz and network/nanotron_h100_scaling.csv.gz. `--write` keeps the fit of
the MFU for the product. The all-reduce's figures are printed, for collectives.py and the catalogue.
"""

import sys

import numpy as np
import pandas as pd
import tomlkit
from fitting import DATA, fitted, mean_error

from racktwin.twin.planning.building import Building
from racktwin.twin.planning.collectives import all_reduce_s, domain_gb_per_s, ring_all_reduce_s, ring_bytes
from racktwin.twin.planning.efficiency import FIT_FILE, Fit, fastest_step

GPUS = {"a100_sxm": "a100", "h100_sxm": "h100", "h200_sxm": "h200", "b200_sxm": "b200", "gb200": "gb200"}
LARGE_BYTES, BATCH_TOKENS, MOST_NODES = 2**26, 256 * 4096, 32
CLUSTER = Building(gpu="h100", link_gbit_per_s=400)


def nccl():
    """Return the median times of large 16-bit all-reduces. The file counts elements: 8-bit ones take half the time."""
    rows = pd.read_csv(DATA / "network/nccl_single_node.csv.gz").query("op_name == 'all_reduce' & nccl_dtype == 'half'")
    rows = rows.assign(gpu=rows["system"].map(GPUS), size=2 * rows["message_size"], seconds=rows["latency"] / 1e3)
    return rows[rows["size"] >= LARGE_BYTES].groupby(["gpu", "num_gpus", "size"])["seconds"].median().reset_index()


def nanotron():
    return pd.read_csv(DATA / "network/nanotron_h100_scaling.csv.gz").query("status == 'Success'")


def best_mfu():
    """Return the best MFU of each model on each count of nodes. The largest model ran on 64 only, and is left out."""
    rows = nanotron().query("gbs * seq_len == @BATCH_TOKENS & num_params < 100")
    return rows.groupby(["num_params", "nodes"])["mfu"].max().div(100).reset_index()


def time_ratios(figures, rows):
    def seconds(row):
        bus = domain_gb_per_s(figures[row.gpu], row.num_gpus, figures["exponent"])
        return ring_all_reduce_s(row.size, row.num_gpus, bus, figures["hop_s"])

    return np.array([seconds(row) / row.seconds for row in rows.itertuples()])


def mfu_ratios(figures, rows):
    def mfu(params, nodes):
        return fastest_step(params, params, "bf16", BATCH_TOKENS, 8 * int(nodes), CLUSTER, Fit(**figures)).mfu

    return np.array([mfu(1e9 * row.num_params, row.nodes) / row.mfu for row in rows.itertuples()])


def fit_mfu(rows):
    start = {"compute_share": 0.45, "link_share": 0.6, "step_s": 0.03}
    return fitted(start, lambda figures: mfu_ratios(figures, rows[rows["nodes"] <= MOST_NODES]), {"link_share": 1.0})


def all_reduce():
    rows = nccl()

    def fit(rows):
        start = dict.fromkeys(GPUS.values(), 400.0) | {"exponent": 0.1, "hop_s": 5e-6}
        return fitted(start, lambda figures: time_ratios(figures, rows))

    for _, case in rows.groupby(["gpu", "num_gpus"]):
        rows.loc[case.index, "left_out"] = time_ratios(fit(rows.drop(case.index)), case)
    rows["fitted"] = time_ratios(figures := fit(rows), rows)
    print("All-reduce:", figures)
    for how in ("fitted", "left_out"):
        print(f"{how}: mean {mean_error(rows[how]):.1%}, worst {(rows[how] - 1).abs().max():.1%} of {len(rows)}")

    print("\nBus bandwidth across nodes, GB/s: modelled at line rate, and nanotron's median and 90th percentile")
    for nodes, measured in nanotron().groupby("nodes")["AllReduce (GB/s)"]:
        modelled = ring_bytes(4.0, 8 * nodes) / all_reduce_s(4e9, 8, CLUSTER.accelerator.bus_gb_per_s, nodes, 50.0)
        print(f"{nodes:3.0f} {modelled:5.0f} {measured.median():5.0f} {measured.quantile(0.9):5.0f}")


def mfu(write):
    rows = best_mfu()
    for _, model in rows.groupby("num_params"):
        others = rows.drop(model.index)
        rows.loc[model.index, "left_out"] = mfu_ratios(fit_mfu(others), model)
    rows["fixed"] = 0.4 / rows["mfu"]
    print("\nMFU of a model left out, over the best measured")
    print(rows.pivot_table(index="num_params", columns="nodes", values="left_out").round(2))
    scored, figures = rows[rows["nodes"] <= MOST_NODES], fit_mfu(rows)
    print(scored.groupby("num_params")[["left_out", "fixed"]].agg(mean_error))
    error = {
        "mean_share": mean_error(scored["left_out"]),
        "median_share": round(float((scored["left_out"] - 1).abs().median()), 3),
    }
    print(figures, error, f"a fixed 0.4: {mean_error(scored['fixed'])}")
    for gpus in (8192, 16384):
        step = fastest_step(405e9, 405e9, "bf16", 16e6, gpus, CLUSTER, Fit(**figures))
        print(f"Llama 3 405B on {gpus} GPUs: {step.mfu:.3f}")
    if write:
        head = "# Written by benchmarks/training_plan.py, from the runs of Hugging Face's Ultra-Scale Playbook.\n"
        FIT_FILE.write_text(head + tomlkit.dumps({"fit": figures, "error": error}))


def largest_model():
    """Show the runs behind the worst case, by how many GPUs share a layer."""
    rows = nanotron().query("num_params == 80 & nodes <= @MOST_NODES & pp > 1 & tp <= 8")
    print("\nThe 80B model's pipelined runs, by tensor parallelism")
    print(rows.groupby("tp")[["mfu", "Mem Res (GB)"]].agg(["size", "min", "median", "max"]).round(1))


if __name__ == "__main__":
    all_reduce()
    mfu("--write" in sys.argv)
    largest_model()
