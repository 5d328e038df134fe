"""`racktwin plan`. A flag that is left out takes the default of the plan's schema, which its help repeats."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from racktwin.cli import options, output
from racktwin.errors import RacktwinError
from racktwin.storage import check_new

if TYPE_CHECKING:
    from racktwin.studies import Plan

app = typer.Typer(no_args_is_help=True, help="Size a site from its workload, and cost it.", rich_markup_mode=None)
_SUFFIXES = {"k": "e3", "m": "e6", "b": "e9", "t": "e12"}


def count(text: str) -> float:
    """Parse 405e9 or 405B."""
    text = text.strip().lower()
    return float(text[:-1].strip() + _SUFFIXES[text[-1]] if text[-1:] in _SUFFIXES else text)


def share_or_auto(text: str) -> float | str:
    try:
        return "auto" if text.strip().lower() == "auto" else float(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is neither a share, such as 0.4, nor auto.") from None


def _count(help: str) -> Any:
    return typer.Option(help=help, parser=count, metavar="COUNT")


def _new(path: Path | None) -> Path | None:
    if path:
        check_new(path)
    return path


Params = Annotated[float | None, _count("Parameters, such as 405e9 or 405B.")]
ActiveParams = Annotated[float | None, _count("Those that a token passes through, in a mixture of experts.")]
SiteOut = Annotated[Path | None, typer.Option(help="The site file to write.", callback=_new)]
Report = Annotated[Path | None, typer.Option(help="Folder for the report and its figures [runs/plan].")]


@dataclass
class Building(options.Flags):
    """The flags that say how to build, and where."""

    gpu: Annotated[str | None, typer.Option(help="An accelerator or a server of the catalogue [h100].")] = None
    catalogue: Annotated[Path | None, typer.Option(help="A file of your own hardware.")] = None
    cooling: Annotated[str | None, typer.Option(help="air, rear-door or liquid [air, where it will do].")] = None
    per_rack: Annotated[int | None, typer.Option(help="Servers in a rack [as many as fit].")] = None
    redundancy: Annotated[str | None, typer.Option(help="N, N+1, N+2 or 2N, for power and cooling [N+1].")] = None
    pod_gpus: Annotated[int | None, typer.Option(help="GPUs in a pod of full bandwidth [3072].")] = None
    oversubscription: Annotated[float | None, typer.Option(help="Of the links between pods [1].")] = None
    link_gbit_per_s: Annotated[float | None, typer.Option(help="Each GPU's link to the fabric [400].")] = None
    switch_ports: Annotated[int | None, typer.Option(help="Such links on a switch [64].")] = None
    outage_hours: Annotated[float | None, typer.Option(help="The outage that fuel must cover [48].")] = None
    rack_kw: Annotated[float | None, typer.Option(help="The most that a rack may draw.")] = None
    power_mw: Annotated[float | None, typer.Option(help="The grid connection.")] = None
    cooling_mw: Annotated[float | None, typer.Option(help="The most heat of IT that the plot can take.")] = None
    floor_m2: Annotated[float | None, typer.Option(help="The hall's floor.")] = None
    weather: options.Weather = None
    carbon: options.Carbon = None
    price: options.Price = None
    start: options.Start = None
    tz: options.Tz = None
    map: options.Map = None
    set: options.Set = None


@dataclass
class Training:
    params: Annotated[float, _count("Parameters, such as 405e9 or 405B.")]
    tokens: Annotated[float, _count("Training tokens, such as 15.6e12 or 15.6T.")]
    gpus: Annotated[int | None, typer.Option(help="GPUs to train on.")] = None
    deadline_days: Annotated[float | None, typer.Option(help="Or find the fewest GPUs that finish by then.")] = None
    active_params: ActiveParams = None
    precision: Annotated[str | None, typer.Option(help="bf16, fp16, fp8 or fp4 [bf16].")] = None
    mfu: Annotated[
        float | None,
        typer.Option(
            help="Share of that precision's dense peak that is reached, or auto to work it out [0.4].",
            parser=share_or_auto,
            metavar="SHARE|auto",
        ),
    ] = None
    batch_tokens: Annotated[float | None, _count("Tokens in a step [16M].")] = None
    checkpoint_s: Annotated[float | None, typer.Option(help="Time in which storage takes a checkpoint [30].")] = None


@dataclass
class Serving:
    model: Annotated[str | None, typer.Option(help="llama3-8b, llama3-70b, llama3-405b or mixtral-8x7b.")] = None
    params: Params = None
    active_params: ActiveParams = None
    layers: Annotated[int | None, typer.Option(help="Layers [estimated from the size].")] = None
    kv_heads: Annotated[int | None, typer.Option(help="Key-value heads [8].")] = None
    head_size: Annotated[int | None, typer.Option(help="Width of a head [128].")] = None
    trace: Annotated[Path | None, typer.Option(help="Requests, with their times and token counts.")] = None
    rate: Annotated[float | None, typer.Option(help="Mean requests a second. It scales a trace.")] = None
    peak_rate: Annotated[float | None, typer.Option(help="The rate to size for [a trace's busiest minute].")] = None
    prompt_tokens: Annotated[float | None, typer.Option(help="Mean length of a prompt [1000].")] = None
    output_tokens: Annotated[float | None, typer.Option(help="Mean length of an answer [200].")] = None
    first_token_ms: Annotated[float | None, typer.Option(help="Target for the mean time to it [1000].")] = None
    token_ms: Annotated[float | None, typer.Option(help="Target for each further token [50].")] = None
    precision: Annotated[str | None, typer.Option(help="Of the weights: bf16, fp8, int8, fp4 or int4 [bf16].")] = None
    kv_cache: Annotated[str | None, typer.Option(help="bf16, fp8, int8 or off [bf16].")] = None
    max_batch: Annotated[int | None, typer.Option(help="Requests decoded together; 1 is no batching [256].")] = None
    gpus_per_replica: Annotated[int | None, typer.Option(help="Fix a replica's size [the cheapest].")] = None
    batch: Annotated[float | None, typer.Option(help="Fix the requests that it decodes together, too.")] = None
    stack: Annotated[str | None, typer.Option(help="vllm, tensorrt-llm, splitwise or roofline [vllm].")] = None
    compute_share: Annotated[
        float | None, typer.Option(help="Share of the dense peak that you reach. It selects the roofline [0.5].")
    ] = None
    bandwidth_share: Annotated[float | None, typer.Option(help="Likewise of the memory bandwidth [0.7].")] = None
    spare_share: Annotated[float | None, typer.Option(help="Further servers, as a share [0.1].")] = None


def _reported(summary: dict[str, Any], folder: Path | None) -> dict[str, Any]:
    """Write the report. One that was not asked for is left out where it cannot be written."""
    from racktwin.report import plans
    from racktwin.studies.outputs import save

    try:
        return summary | {"report": save(folder or Path("runs/plan"), summary, plans.plan_report(summary))["report"]}
    except RacktwinError as error:
        reason = str(error).replace("--out", "--report")
        if folder:
            raise RacktwinError(reason) from None
        return summary | {"warnings": [*summary["warnings"], f"There is no report. {reason}"]}


def _show(plan: "Plan", out: Path | None, report: Path | None, as_json: bool) -> None:
    from racktwin.report import plans, tables

    result: dict[str, Any] = _reported(plan.summary, report) | {"out": out and str(out)}
    if out:
        plan.save(out)
    if as_json:
        return output.show_json(result)
    print(f"{result['site']}: {plans.lead(result)}\n")
    output.show_cards(plans.plan_cards(result))
    output.show_table(tables.units_table(result))
    output.show_table(plans.limits_table(result))
    print(plans.binding(result), plans.spares(result), sep="\n")
    output.show_inputs(result["inputs"])
    output.show_ending(result)
    print(f"Site file: {out}" if out else "Add --out site.toml to keep the site.")


@app.command()
@options.with_flags(run=Training, building=Building)
def training(
    run: Training,
    building: Building,
    prices: options.Prices = None,
    out: SiteOut = None,
    report: Report = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Size a site for a pre-training run, from a count of GPUs or a deadline."""
    from racktwin.studies import plan_training

    with output.stages() as stage:
        plan = plan_training(
            **asdict(run), **building.keywords(), prices=prices, seed=seed, progress=stage("Simulating")
        )
    _show(plan, out, report, as_json)


@app.command()
@options.with_flags(work=Serving, building=Building)
def inference(
    work: Serving,
    building: Building,
    prices: options.Prices = None,
    out: SiteOut = None,
    report: Report = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Size a site that serves a language model, or work out one replica. The model is fitted to measured servers."""
    from racktwin.studies import plan_inference

    with output.stages() as stage:
        plan = plan_inference(
            **asdict(work), **building.keywords(), prices=prices, seed=seed, progress=stage("Simulating")
        )
    _show(plan, out, report, as_json)


@app.command()
@options.with_inputs
def cost(
    source: options.Source,
    inputs: options.Inputs,
    years: options.Years = 5.0,
    prices: options.Prices = None,
    utilisation: Annotated[
        float | None, typer.Option(help="Share of GPU-hours in use. By default as simulated.")
    ] = None,
    retrofit: Annotated[
        list[str] | None, typer.Option(help="The site as it would be after a retrofit. Repeat it for each phase.")
    ] = None,
    retrofit_cost: Annotated[
        list[float] | None, typer.Option(help="Its price, or each phase's. By default that of the parts it adds.")
    ] = None,
    site: options.SiteName = None,
    out: options.Out = Path("runs/cost"),
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Cost a site on premises, in colocation and in a cloud, with its carbon and a retrofit's payback."""
    from racktwin.report import costs
    from racktwin.report.retrofit import retrofit_tables
    from racktwin.studies import cost_of_ownership
    from racktwin.studies.outputs import save

    asked = {"years": years, "prices": prices, "utilisation": utilisation, "site": site, "seed": seed}
    keywords: dict[str, Any] = inputs.keywords() | asked | {"retrofit": retrofit, "retrofit_cost": retrofit_cost}
    with output.stages() as stage:
        summary = cost_of_ownership(source, progress=stage("Simulating"), **keywords)
    phases = summary["retrofit"]["phases"] if retrofit else []
    files = {
        f"phase-{at}.toml" if len(phases) > 1 else "retrofit.toml": p["site_file"] for at, p in enumerate(phases, 1)
    }
    result = save(out, summary, costs.cost_report(summary), texts=files)
    if as_json:
        return output.show_json(result)
    print(f"{result['site']}: {result['gpus']:,} GPUs at {result['utilisation']:.0%} utilisation, simulated.\n")
    output.show_table(costs.options_table(result))
    for title, table in retrofit_tables(result) if retrofit else ():
        print(title)
        output.show_table(table)
    output.show_notes(costs.cost_notes(result))
    if files:
        print(f"The site as it would be built: {', '.join(str(out / name) for name in files)}")
    output.show_inputs(result["inputs"])
    output.show_ending(result)
