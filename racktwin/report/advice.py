"""A recommendation as a table."""

from racktwin.report.tables import Summary, Table, number


def options_table(answer: Summary) -> Table:
    options = [("recommended", answer["expected"]), ("run now", answer["run_now"])]
    rows = [
        [
            what,
            one["site"],
            *(one[key][:16].replace("T", " ") for key in ("start", "finish")),
            number(one["gpu_cap_w"]),
            number(one["energy_kwh"], ",.1f"),
            "{:,.1f} ({:,.1f} to {:,.1f})".format(one["co2e_kg"], *one["co2e_kg_interval"]),
            f"{one['cost']:,.2f} {one['currency']}",
        ]
        for what, one in [*options, *(("runner-up", one) for one in answer["runners_up"])]
    ]
    return Table(["", "Site", "Start, UTC", "Finish", "Cap W", "kWh", "kg CO2e (90%)", "Cost"], rows)
