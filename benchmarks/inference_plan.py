"""Fit `plan inference` to measured servers, and score it with each model left out in turn.

    RACKTWIN_DATA=... python benchmarks/inference_plan.py [--write]

The folder holds inference/mlenergy_llm_serving.csv.gz, mlperf_inference_v41_nvidia.csv and
splitwise_prefill_decode.csv.gz. `--write` keeps the fits and their errors for the product. It takes a minute.
"""

import sys
from functools import cache

import numpy as np
import pandas as pd
import tomlkit
from fitting import DATA, fitted, mean_error

from racktwin.twin.physics.chip import workload_speed
from racktwin.twin.planning.building import Building
from racktwin.twin.planning.replica import Replica
from racktwin.twin.planning.serving import Serving
from racktwin.twin.planning.stacks import FIT_FILE, Draw, Stack, Timing
from racktwin.twin.site.workloads import workloads

SHAPES = {
    # Layers, key-value heads and their size. Variants of one shape count as one model, and are left out together.
    "235B-A22B": (94, 4, 128),
    "30B-A3B": (48, 4, 128),
    "Qwen3-8B": (36, 8, 128),
    "DeepSeek": (61, 1, 288),  # Latent attention keeps 576 values a layer.
    "gemma-3-12b": (48, 8, 256),
    "gemma-3-27b": (62, 16, 128),
    "405B": (126, 8, 128),
    "70B": (80, 8, 128),
    "Llama-3.1-8B": (32, 8, 128),
    "Maverick": (48, 8, 128),
    "Scout": (48, 8, 128),
    "gpt-oss-120b": (36, 8, 64),
    "gpt-oss-20b": (24, 8, 64),
}
OTHERS = {
    "llama2-70b": {"params": 69e9, "layers": 80, "kv_heads": 8},
    "mixtral-8x7b": {"model": "mixtral-8x7b"},
    "gptj": {"params": 6.05e9, "layers": 28, "kv_heads": 16, "head_size": 256},
    "bloom-176b": {"params": 176e9, "layers": 70, "kv_heads": 112},
}
# The files give no prompts' lengths, and MLPerf's no batch, so these are assumptions. GPT-J searches four beams.
PROMPT_TOKENS = {"lm-arena-chat": 500, "gpqa": 250, "llama2-70b": 220, "mixtral-8x7b": 480, "gptj": 870}
KINDS = {"dense": "dense models", "experts": "mixtures of experts"}
BEAMS, MLPERF_BATCH = {"gptj": 4}, 2048

START = {
    "compute_share": 0.6,
    "bandwidth_share": 0.8,
    "bandwidth_exponent": 0.3,
    "cache_factor": 1.0,
    "layer_s": 30e-6,
    "fp8_layer_s": 30e-6,
    "expert_layer_s": 30e-6,
    "all_reduce_s": 8e-6,
    "request_s": 30e-6,
    "expert_bandwidth_share": 0.8,
    "routing_exponent": 0.7,
    "expert_traffic_factor": 2.0,
}
START_DRAW = {
    "base_share": 0.15,
    "expert_base_share": 0.3,
    "pj_per_byte": 100.0,
    "fp8_share": 0.5,
    "computing_share": 1.0,
    "highest_share": 0.95,
}
MOST = {
    # What a GPU can reach at best.
    "compute_share": 0.8,
    "bandwidth_share": 0.95,
    "expert_bandwidth_share": 1.0,
    "routing_exponent": 1.0,
    "highest_share": 1.0,
}


@cache
def building(gpu):
    return Building(gpu=gpu)


def stack(timing, draw=START_DRAW):
    return Stack(Timing(**timing), Draw(**draw))


def ml_energy():
    """Return the text tasks of transformers. The other tasks' prompts are unknown, and Mamba has no KV cache."""
    rows = pd.read_csv(DATA / "inference/mlenergy_llm_serving.csv.gz")
    rows = rows[rows["task"].isin(PROMPT_TOKENS) & ~rows["architecture"].str.contains("Mamba")]
    rows["model"] = [next(name for name in SHAPES if name in model) for model in rows["model_id"]]
    rows["kind"] = np.where(rows["architecture"] == "MoE", "experts", "dense")
    rows["work"] = [
        Serving(
            params=1e9 * row.total_params_billions,
            active_params=1e9 * row.activated_params_billions,
            precision={"bfloat16": "bf16", "mxfp4": "int4"}.get(row.weight_precision, row.weight_precision),
            prompt_tokens=PROMPT_TOKENS[row.task],
            output_tokens=row.avg_output_len,
            **dict(zip(("layers", "kv_heads", "head_size"), SHAPES[row.model], strict=True)),
        )
        for row in rows.itertuples()
    ]
    return rows


def served(rows, using):
    """Return modelled over measured tokens a second, and GPU power."""
    columns = (rows[name].tolist() for name in ("work", "gpu_model", "num_gpus", "avg_batch_size"))
    states = [
        Replica(work, building(gpu), using, gpus).at(batch) for work, gpu, gpus, batch in zip(*columns, strict=True)
    ]
    speeds = [state.rate for state in states] * rows["avg_output_len"] / rows["output_throughput_tokens_per_sec"]
    watts = [state.gpu_w for state in states] * rows["num_gpus"] / rows["avg_power_watts"]
    return speeds.to_numpy(), watts.to_numpy()


def fit_vllm(rows):
    timing = fitted(START, lambda figures: served(rows, stack(figures))[0], MOST)
    return timing, fitted(START_DRAW, lambda figures: served(rows, stack(timing, figures))[1], MOST)


def vllm():
    rows = ml_energy()
    for _, model in rows.groupby("model"):
        using = stack(*fit_vllm(rows.drop(model.index)))
        rows.loc[model.index, ["speed", "power"]] = np.column_stack(served(model, using))
        sized = [Serving(**work.model_dump(exclude={"layers", "kv_heads", "head_size"})) for work in model["work"]]
        rows.loc[model.index, ["speed_by_size", "power_by_size"]] = np.column_stack(
            served(model.assign(work=sized), using)
        )
    timing, draw = fit_vllm(rows)
    rows["roofline"], rows["roofline_power"] = served(rows, stack({}, draw))
    scores = ["speed", "power", "speed_by_size", "power_by_size", "roofline"]
    chat = rows[rows["task"] == "lm-arena-chat"]
    for some, by in (
        (rows, ["task"]),
        (rows, ["task", "kind"]),
        (rows, ["task", "kind", "gpu_model"]),
        (chat, ["kind", "model"]),
    ):
        print(some.groupby(by)[scores].agg(mean_error).assign(runs=some.groupby(by).size()).to_string(), "\n")

    def entry(figures, speed, power, basis):
        error = {
            kind: {
                "tokens_per_s_share": mean_error(some[speed]),
                "gpu_w_share": mean_error(some[power]),
                "basis": f"ML.ENERGY's chat runs of {KINDS[kind]}{basis}",
            }
            for kind, some in chat.groupby("kind")
        }
        return {"gpus": ["h100", "b200"], "timing": figures, "error": error}

    return {
        "draw": draw,
        "vllm": entry(timing, "speed", "power", ", each left out of the fit"),
        "roofline": entry({}, "roofline", "roofline_power", ""),
    }


def mlperf():
    """Return the offline runs of language models, once each, but for GPUs that the catalogue lacks."""
    rows = pd.read_csv(DATA / "inference/mlperf_inference_v41_nvidia.csv").query("scenario == 'Offline'")
    rows = rows[rows["tokens_per_s"].notna() & ~rows["system"].str.contains("GH200|CTS|Triton")]
    rows["model"] = rows["model"].str.replace(r"-99.*", "", regex=True)
    rows["gpu"] = rows["system"].str.extract("([HB][12]00)", expand=False).str.lower()
    rows["gpus"] = rows["system"].str.extract(r"x(\d)_", expand=False).astype(int)
    return rows.drop_duplicates(["system", "model"])


def offline(row, using, cap_w=None):
    """Return a system's requests a second, as the best of the replicas that it holds, each with its memory full."""
    work = Serving(
        **OTHERS[row.model],
        precision="fp4" if row.gpu == "b200" else "fp8",
        kv_cache="fp8",
        prompt_tokens=PROMPT_TOKENS[row.model],
        output_tokens=BEAMS.get(row.model, 1) * row.tokens_per_s / row.samples_per_s,
        context_tokens=PROMPT_TOKENS[row.model] + row.tokens_per_s / row.samples_per_s / 2,
        max_batch=MLPERF_BATCH,
        token_ms=1e6,
        first_token_ms=1e6,
    )
    replicas = [Replica(work, building(row.gpu), using, width, 1, cap_w) for width in (1, 2) if width <= row.gpus]
    return max(row.gpus / one.gpus * one.at(one.batch_for(np.inf)).rate for one in replicas)


def left_out(rows, start, ratios):
    """Add each row's ratio under a fit to the other models, and return the fit to all."""

    def fit(some):
        return fitted(start, lambda figures: ratios(some, figures).ravel(), MOST)

    scored = {name: ratios(model, fit(rows.drop(model.index))) for name, model in rows.groupby("model")}
    return fit(rows), scored


def tensorrt_llm(of_vllm, draw):
    """Three models can fix one figure. The host's and the experts' costs are taken as hidden, the rest as vLLM's."""
    rows = mlperf()
    free, capped = rows[rows["gpu_cap_w"].isna()], rows[rows["gpu_cap_w"].notna()]
    kept = {key: of_vllm[key] for key in ("bandwidth_share", "bandwidth_exponent", "layer_s", "all_reduce_s")}

    def ratios(some, figures):
        return np.array([offline(row, stack(kept | figures)) / row.samples_per_s for row in some.itertuples()])

    figures, scored = left_out(free, {"compute_share": 0.6}, ratios)
    error = mean_error(np.concatenate(list(scored.values())))
    print(f"MLPerf, {len(free)} systems: {error:.1%}", {name: one.round(2).tolist() for name, one in scored.items()})

    uncapped = free[free["system"] == "H200-SXM-141GBx8_TRT"].set_index("model")["samples_per_s"]
    capped = capped.assign(kept=capped["samples_per_s"] / capped["model"].map(uncapped))
    knee, using = workloads()["llm-inference-saturated"].cap_knee, stack(kept | figures, draw)

    def on_curve(some, curve):
        speeds = [workload_speed(cap_w, 700.0, curve["slope"], knee, 1.0) for cap_w in some["gpu_cap_w"]]
        return (speeds / some["kept"]).to_numpy()

    others = left_out(capped, {"slope": 0.5}, on_curve)[1]
    for row in capped.itertuples():
        planned = offline(row, using, row.gpu_cap_w) / offline(row, using)
        print(
            f"{row.model} at {row.gpu_cap_w:.0f} W keeps {row.kept:.3f}; planned {planned:.3f}; "
            f"by the curve with the other models' slope {row.kept * others[row.model][0]:.3f}"
        )
    basis = "MLPerf's three models, each left out of the fit, with assumed prompts and batches"
    errors = {"all": {"tokens_per_s_share": error, "basis": basis}}
    return {"gpus": ["h100", "h200", "b200"], "timing": kept | figures, "error": errors}


def splitwise(of_vllm, draw):
    rows = pd.read_csv(DATA / "inference/splitwise_prefill_decode.csv.gz")
    cases = ["model", "hardware", "tensor_parallel", "prompt_size", "batch_size", "token_size"]
    rows = rows.groupby(cases).median().reset_index()
    # The file's own e2e_time is of answers that often ended early.
    rows["whole_ms"] = rows["prompt_time"] + (rows["token_size"] - 1) * rows["token_time"]
    kept = {key: of_vllm[key] for key in ("bandwidth_share", "cache_factor", "all_reduce_s")}

    def passes(row, figures):
        work = Serving(**OTHERS[row.model], prompt_tokens=row.prompt_size, output_tokens=row.token_size)
        replica = Replica(work, building(row.hardware[:4]), stack(kept | figures, draw), row.tensor_parallel)
        return replica.one_pass(0, row.batch_size), replica.one_pass(row.batch_size)

    def ratios(some, figures):
        """Return modelled over measured speeds: of reading prompts, of decoding, and of whole requests."""
        prompt_ms, token_ms = 1e3 * np.array([[p.seconds for p in passes(row, figures)] for row in some.itertuples()]).T
        whole_ms = prompt_ms + (some["token_size"] - 1) * token_ms
        return np.column_stack(
            [some["prompt_time"] / prompt_ms, some["token_time"] / token_ms, some["whole_ms"] / whole_ms]
        )

    figures, scored = left_out(rows, {"compute_share": 0.4, "layer_s": 2e-4, "request_s": 1e-4}, ratios)
    prompt, token, whole = map(mean_error, np.concatenate(list(scored.values())).T)
    metered = rows.query("average_power > 0 & prompt_size <= 2048")
    steps = [passes(row, figures)[1] for row in metered.itertuples()]
    power = mean_error([step.gpu_j / step.seconds / 400.0 for step in steps] / metered["average_power"])
    print(f"Splitwise, {len(rows)} cases: prompts {prompt:.1%}, decoding {token:.1%}, whole {whole:.1%}")
    print(f"Its A100s' power, in {len(metered)} cases, with nothing fitted to it: {power:.1%}")
    basis = "Splitwise's two models, each left out of the fit"
    errors = {"all": {"tokens_per_s_share": whole, "gpu_w_share": power, "basis": basis}}
    return {"gpus": ["a100", "h100"], "timing": kept | figures, "error": errors}


if __name__ == "__main__":
    fits = vllm()
    fits["tensorrt-llm"] = tensorrt_llm(fits["vllm"]["timing"], fits["draw"])
    fits["splitwise"] = splitwise(fits["vllm"]["timing"], fits["draw"])
    text = tomlkit.dumps(fits)
    if "--write" in sys.argv:
        FIT_FILE.write_text(
            "# Written by benchmarks/inference_plan.py, from measurements by ML.ENERGY, by NVIDIA for MLPerf\n"
            f"# Inference 4.1, and by Patel et al. for Splitwise. stacks.py says what the figures mean.\n\n{text}"
        )
