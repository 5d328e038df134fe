"""Plans for training and for inference, as tables and as a report."""

from racktwin.report.page import Page
from racktwin.report.plots import bars, curves
from racktwin.report.tables import Summary, Table, energy, money, number, units_table
from racktwin.wording import counted


def _size(value: float) -> str:
    return number(value, ",.0f" if value >= 100 else ".3g")


def _split(s: Summary) -> str:
    step = s["step"]
    ways = " x ".join(f"{step[f'{kind}_parallel']:,.4g} {kind}" for kind in ("tensor", "pipeline", "data"))
    return f"split {ways}" + ", recomputing activations" * step["recomputes_activations"]


def _training(s: Summary) -> list[list[str]]:
    saving = f"a checkpoint of {s['checkpoint_s']:.0f} s every {number(s['checkpoint_minutes'])} min"
    return [
        ["GPUs", number(s["gpus"]), f"{s['flop']:.3g} FLOP, {s['gpu_hours']:,.0f} GPU-hours"],
        ["MFU", f"{s['mfu']:.1%}", _split(s) if "step" in s else "as given; --mfu auto works it out"],
        [
            "Days",
            _size(s["days"]),
            f"{_size(s['compute_days'])} of computing at full speed; {s['network_slowdown'] - 1:.1%} more between pods",
        ],
        ["Goodput", f"{s['goodput']:.1%}", f"{_size(s['failures'])} failures; {saving}"],
        *([f"Storage, {t['tier']}", f"{_size(t['tb'])} TB", f"{_size(t['gb_per_s'])} GB/s"] for t in s["storage"]),
    ]


def _inference(s: Summary) -> list[list[str]]:
    tokens = f"{s['prompt_tokens']:,.0f} tokens in and {s['output_tokens']:,.0f} out"
    each = s["gpus_per_replica"]
    capped = f"; under the cap it keeps {s['capped_speed']:.0%} of its speed" * (s["capped_speed"] < 1)
    return [
        ["Requests", f"{_size(s['rate'])} a second", f"{_size(s['peak_rate'])} at the peak; {tokens}"],
        [
            "Replicas",
            number(s["replicas"]),
            f"of {counted(each, 'GPU')} each, for {_size(s['weights_gb'])} GB of weights",
        ],
        [
            "A saturated replica",
            f"{_size(s['replica_tokens_per_s'])} tokens/s",
            f"of output, at a batch of {_size(s['replica_batch'])}",
        ],
        ["Its GPUs draw", f"{_size(s['replica_gpu_w'])} W", "together" + capped],
        [
            "Batch at the peak",
            _size(s["batch"]),
            f"limited by {s['batch_limited_by']}; decoding is bound by {s['decoding_bound_by']}",
        ],
        [
            "Mean latency",
            f"{s['first_token_ms']:,.0f} ms",
            f"to the first token, then {s['token_ms']:,.1f} ms for each",
        ],
        [
            "An output token",
            f"{_size(s['facility_j_per_output_token'])} J",
            (
                f"GPUs {_size(s['gpu_j_per_output_token'])} J, prompts included; "
                f"{_size(s['facility_wh_per_request'])} Wh a request"
            ),
        ],
    ]


def plan_cards(s: Summary) -> list[list[str]]:
    """Return a plan's figures as label, value and note."""
    price = number(s["electricity_per_mwh"])
    fabric = ", ".join(f"{count:,} {level}" for level, count in s["switches"].items())
    return [
        *(_inference(s) if "replicas" in s else _training(s)),
        ["Servers", number(s["servers"]), f"{s['server']}, {s['spare_servers']:,} of them spare"],
        [
            "Racks",
            number(s["racks"]),
            f"{counted(s['servers_per_rack'], 'server')} and up to {s['rack_kw']:,.1f} kW each, on {s['cooling']}",
        ],
        ["Pods", number(s["pods"]), f"of up to {counted(s['racks_per_pod'], 'rack')}"],
        [
            "Switches",
            number(sum(s["switches"].values())),
            f"{fabric}; bisection {_size(s['bisection_tbit_per_s'])} Tbit/s",
        ],
        [
            "Hall floor",
            number(s["floor_m2"], unit=" m²"),
            f"with racks for network and storage: {s['network_and_storage_racks']:,}",
        ],
        [
            "Peak power",
            f"{_size(s['peak_mw'])} MW",
            f"every GPU at TDP in the hottest hour; the mean is {_size(s['mean_mw'])} MW",
        ],
        ["Fuel", number(s["fuel_l"], unit=" L"), f"for {s['outage_hours']:g} h at the peak, with {s['redundancy']}"],
        [
            "Energy",
            energy(1e3 * s["facility_mwh"]),
            f"in {_size(s['days'])} days, at a PUE of {s['pue']:.3f}, for {money(s)} at {price} a MWh",
        ],
        ["Water", f"{_size(s['water_m3'])} m³", ""],
        ["Carbon", f"{_size(s['co2e_t'])} t", f"CO2e of the electricity, {s['carbon_basis']}"],
    ]


def lead(s: Summary) -> str:
    """Return how far a plan can be trusted."""
    if error := s.get("error"):
        return (
            f"the figures for {s['stack']} are off on average by {error['tokens_per_s_share']:.0%} in tokens a second"
            + (f" and {error['gpu_w_share']:.0%} in GPU power" if error["gpu_w_share"] else "")
            + f" on {error['basis']}."
        )
    off = (
        f" The MFU is off by {s['mfu_error']['mean_share']:.0%} on average for a model left out of its fit."
        if "step" in s
        else ""
    )
    return f"days are expected values, and energy is simulated.{off}"


def spares(s: Summary) -> str:
    """Say why the site has more GPUs than its work."""
    if s["installed_gpus"] == s["gpus"]:
        return f"All {s['gpus']:,} GPUs work: the site has no spares."
    lead = f"The site has {s['installed_gpus']:,} GPUs so that {s['gpus']:,} can work, and its cost is for all of them."
    if not (count := s["spare_servers"]):
        return f"{lead} The others fill the last server."
    why = (
        "they stand in during failures and updates (--spare-share)"
        if "replicas" in s
        else f"one failed server stops the whole job, and {_size(s['servers_in_repair'])} are in repair on average"
    )
    return f"{lead} It has {counted(count, 'spare server')}, because {why}."


def binding(s: Summary) -> str:
    rack, size = (next(one for one in s["limits"] if one["of_rack"] == which) for which in (True, False))
    return (
        f"The limit that binds is {s['binding_limit']}. A rack's density is set by {rack['kind']}; "
        f"nearest of the limits on size is {size['kind']}, at {size['share']:.0%}."
    )


def limits_table(s: Summary) -> Table:
    rows = [
        [
            one["kind"],
            one["what"],
            *(f"{_size(one[key])} {one['unit']}" for key in ("needed", "available")),
            f"{one['share']:.0%}",
        ]
        for one in s["limits"]
    ]
    return Table(["Limit", "On", "Needed", "Available", "Used"], rows)


def _training_plots(page: Page, s: Summary) -> None:
    capped = s["compute_days"] / s["capped_speed"]
    days = {
        "steps at full speed": s["compute_days"],
        "power cap and throttling": capped - s["compute_days"],
        "links between pods": capped * (s["network_slowdown"] - 1.0),
        "failures and checkpoints": s["days"] - capped * s["network_slowdown"],
    }
    page.section("Where the days go", plot=bars({"days": days}, "days"))
    if "step" in s:
        page.section("Where a step's time goes", f"It is {_split(s)}.", bars({"step": s["step"]["seconds"]}, "seconds"))


def _inference_plots(page: Page, s: Summary) -> None:
    batches = [point["batch"] for point in s["by_batch"]]
    for title, key, unit in (
        ("A replica's throughput", "tokens_per_s", "output tokens a second"),
        ("Its time for each token", "token_ms", "ms"),
        ("Its GPUs' power", "gpu_w", "W"),
    ):
        plot = curves({title: (batches, [point[key] for point in s["by_batch"]])}, "batch", unit, rangemode="tozero")
        page.section(title, plot=plot)


def plan_report(s: Summary) -> str:
    """Return the page of a plan for training or for inference."""
    text = lead(s)
    page = Page(f"Plan for {s['site']}", text[0].upper() + text[1:])
    page.warnings(s["warnings"])
    page.cards(plan_cards(s))
    (_inference_plots if "replicas" in s else _training_plots)(page, s)
    page.section("Spares", spares(s))
    page.section("Limits", binding(s), table=limits_table(s))
    page.section("Cooling and power plant", table=units_table(s))
    return page.html()
