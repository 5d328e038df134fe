"""`racktwin check`."""

import typer

from racktwin.cli import options, output
from racktwin.wording import counted


@options.with_inputs
def command(source: options.Source, inputs: options.Inputs, as_json: options.Json = False) -> None:
    """Validate a site, and list its design faults. Exits with 1 if it has any."""
    from racktwin.report.tables import Table, number, units_table
    from racktwin.telemetry.scenarios.loader import read_inputs, without_synthetic_jobs
    from racktwin.telemetry.scenarios.resolve import resolve_scenario
    from racktwin.twin import check

    scenario = read_inputs(without_synthetic_jobs(resolve_scenario(source, **inputs.without_solar())), default_days=365)
    output.warn_of_compiling()
    results = [
        {**check(site, None if given.origins["weather"].synthetic and not inputs.weather else given), "site": name}
        for name, (site, given) in scenario.sites.items()
    ]
    ok = all(result["ok"] for result in results)
    if as_json:
        output.show_json(results[0] if len(results) == 1 else {"ok": ok, "sites": results})
    for r in () if as_json else results:
        print(
            f"{r['site']}: {r['gpus']:,} GPUs in {counted(r['servers'], 'server')} and {counted(r['racks'], 'rack')}."
        )
        print(
            f"IT nameplate {r['nameplate_it_kw']:,.0f} kW. At full load in the hottest hour: "
            f"IT {r['full_load_it_kw']:,.0f} kW, facility {r['full_load_facility_kw']:,.0f} kW (simulated).\n"
        )
        groups = [
            [
                g["name"],
                f"{g['servers']:,} of {g['server']}",
                number(g["racks"]),
                number(g["rack_kw"], ".1f"),
                g["cooling"],
            ]
            for g in r["rack_groups"]
        ]
        output.show_table(Table(["Group", "Servers", "Racks", "kW a rack", "Cooling"], groups))
        output.show_table(units_table(r))
        print("\n".join(f"{f['level'].capitalize()}: {f['text']}" for f in r["findings"]) or "No design faults found.")
    raise typer.Exit(0 if ok else 1)
