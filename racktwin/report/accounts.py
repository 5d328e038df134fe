"""An account as tables and as a report."""

from racktwin.report.page import Page
from racktwin.report.plots import columns
from racktwin.report.tables import Summary, Table, currency_suffix, energy, inputs_table, money, number, to_minute
from racktwin.wording import counted

_COLUMNS = {
    "facility_kwh": ("Facility MWh", 1e-3, ",.1f"),
    "it_kwh": ("IT MWh", 1e-3, ",.1f"),
    "pue": ("PUE", 1.0, ".3f"),
    "wue": ("WUE L/kWh", 1.0, ".3f"),
    "erf": ("Reused", 1.0, ".1%"),
    "renewable_share": ("Renewable", 1.0, ".1%"),
    "co2e_kg": ("Location t", 1e-3, ",.1f"),
    "market_co2e_kg": ("Market t", 1e-3, ",.1f"),
    "cost": ("Cost", 1.0, ",.0f"),
}
TEAMS_NOTE = "Each month is shared by the hours that jobs held in it, with its idle hardware and overhead."
COVERAGE_NOTE = (
    "Metered is the share of the time with a reading of the facility. A * marks a figure that rests on less."
)
_MOST_ROWS = 20


def _share(share: float) -> str:
    """Never round a gap away."""
    return f"{min(share, 0.999):.1%}" if share < 1.0 else "100%"


def _cell(row: Summary, key: str) -> str:
    _, scale, spec = _COLUMNS[key]
    return number(None if row[key] is None else row[key] * scale, spec)


def _titles(s: Summary, keys: list[str]) -> list[str]:
    return [_COLUMNS[key][0] + currency_suffix(s) * (key == "cost") for key in keys]


def heading(s: Summary) -> str:
    return f"Measured from {to_minute(s['start'])} to {to_minute(s['end'])}, {s['zone']}."


def cards(s: Summary) -> list[list[str]]:
    """Return the period's figures as label, value and note. One that is not known says what it needs."""

    def card(label: str, key: str, value: str, note: str, needs: str) -> list[str]:
        if s[key] is None:
            return [label, number(None), f"needs {needs}"]
        if (covered := s["coverage"][key]) < 1.0:
            note = "; ".join(filter(None, [note, f"over {_share(covered)} of the period"]))
        return [label, value, note]

    return [
        card("Facility energy", "facility_kwh", energy(s["facility_kwh"]), "", ""),
        card("IT energy", "it_kwh", energy(s["it_kwh"] or 0.0), "", "it_kw"),
        card("PUE", "pue", _cell(s, "pue"), "", "it_kw"),
        card("WUE", "wue", _cell(s, "wue"), f"L/kWh, from {number(s['water_m3'])} m³", "water_m3_per_h and it_kw"),
        card("Energy reused", "erf", _cell(s, "erf"), energy(s["reused_kwh"] or 0.0), "reused_kw"),
        card(
            "Renewable share", "renewable_share", _cell(s, "renewable_share"), "by contracts and on site", "--contracts"
        ),
        card(
            "Location-based emissions", "co2e_kg", f"{_cell(s, 'co2e_kg')} t", f"CO2e, {s['carbon_basis']}", "--carbon"
        ),
        card("Market-based emissions", "market_co2e_kg", f"{_cell(s, 'market_co2e_kg')} t", "CO2e", "--contracts"),
        card("Electricity cost", "cost", money(s), "at the given prices, energy only", "--price"),
    ]


def periods_table(s: Summary, kind: str) -> Table:
    """Return a row for each "month" or "year"."""
    keys, rows = [key for key in _COLUMNS if s[key] is not None], []
    for row in s[f"{kind}s"]:
        metered = row["coverage"]["facility_kwh"]
        marks = ["*" * (row[key] is not None and row["coverage"][key] < metered) for key in keys]
        cells = [_cell(row, key) + mark for key, mark in zip(keys, marks, strict=True)]
        rows.append([str(row[kind]), number(row["hours"]), _share(metered), *cells])
    return Table([kind.capitalize(), "Hours", "Metered", *_titles(s, keys)], rows)


def estimates_table(s: Summary) -> Table | None:
    """Return the years that have gaps, with those at their months' means."""
    keys = [key for key in _COLUMNS if key in s["estimated"]]
    years = [year for year in s["years"] if any(year["coverage"][key] < 1.0 for key in keys)]
    rows = [[str(year["year"]), *(_cell(year["estimated"], key) for key in keys)] for year in years]
    return Table(["Estimate", *_titles(s, keys)], rows) if rows else None


def teams_table(s: Summary, most: int = _MOST_ROWS) -> Table:
    teams, keys = s["teams"], [key for key in _COLUMNS if key in s["teams"][0]]
    unit, title = ("gpu_hours", "GPU-hours") if "gpu_hours" in teams[0] else ("node_hours", "Node-hours")

    def row(name: str, own: list[Summary]) -> list[str]:
        sums = {key: sum(team[key] or 0.0 for team in own) for key in (unit, "share", *keys)}
        return [name, number(sums[unit]), f"{sums['share']:.1%}", *(_cell(sums, key) for key in keys)]

    rest = [row(counted(len(teams) - most, "other"), teams[most:])] if len(teams) > most else []
    rows = [*(row(team["team"], [team]) for team in teams[:most]), *rest, row("All", teams)]
    return Table(["Team", title, "Share", *_titles(s, keys)], rows)


def contracts_table(s: Summary) -> Table:
    rows = [
        [use["name"], use["kind"], *(number(use[key] / 1e3, ",.1f") for key in ("used_kwh", "surplus_kwh"))]
        for use in s["contracts"]
    ]
    return Table(["Contract", "Kind", "MWh used", "MWh left over"], rows)


def eu_sentence(s: Summary) -> str:
    """Say which indicators of the EU's regulation the inputs give, and which they do not."""
    rows = s["eu_indicators"]
    given = dict.fromkeys(row["symbol"] for row in rows if row["value"] is not None)
    lacking = dict.fromkeys(row["symbol"] for row in rows if row["symbol"] and row["symbol"] not in given)
    return (
        f"For Regulation (EU) 2024/1364 these inputs give {', '.join(given)}. They do not give {', '.join(lacking)}, "
        "or the site's description, grid functions and refrigerants."
    )


def _eu_table(rows: list[Summary]) -> Table:
    cells = [
        [
            *(row[key] for key in ("annex", "symbol", "name")),
            number(row["value"], ",.0f" if row["unit"] in ("kWh", "m3") else ".3f"),
            row["unit"],
            f"{_share(row['coverage'])} of the year" if row["status"] == "part of the year" else row["status"],
            row["note"],
        ]
        for row in sorted(rows, key=lambda row: row["value"] is None)
    ]
    return Table(["Annex", "Symbol", "Indicator", "Value", "Unit", "Status", "Note"], cells)


def _plots(page: Page, s: Summary) -> None:
    months = s["months"]
    labels = [month["month"] for month in months]

    def thousands(key: str) -> list[float | None]:
        return [None if month[key] is None else month[key] / 1e3 for month in months]

    gaps = [((m["estimated"]["facility_kwh"] or 0.0) - (m["facility_kwh"] or 0.0)) / 1e3 for m in months]
    stacked = {"Metered": thousands("facility_kwh")} | ({"In gaps, estimated": gaps} if max(gaps) > 1e-6 else {})
    page.section("Facility energy", plot=columns(labels, stacked, "MWh", "stack"))
    names = {"Location-based": "co2e_kg", "Market-based": "market_co2e_kg"}
    if emissions := {name: thousands(key) for name, key in names.items() if s[key] is not None}:
        page.section("Emissions", "Over the metered time.", columns(labels, emissions, "t CO2e", "group"))


def account_report(s: Summary, record: Summary | None) -> str:
    """Return the report of an account, with the record of the command that made it."""
    footer = f"These figures come from meters, not from a model. Times are {s['zone']}."
    page = Page(f"Account of {s['inputs']['telemetry']['source']}", heading(s), footer=footer)
    page.warnings(s["warnings"])
    page.cards(cards(s))
    page.section("By year", COVERAGE_NOTE, table=periods_table(s, "year"))
    if estimates := estimates_table(s):
        text = "Not measured: each gap is taken at its month's mean. A year with an empty month has no estimate."
        page.section("With the gaps estimated", text, table=estimates)
    _plots(page, s)
    page.section("By month", table=periods_table(s, "month"))
    if s["contracts"]:
        page.section("Contracts", "A volume counts for the metered part of its term.", table=contracts_table(s))
    if s["teams"]:
        page.section("By team", TEAMS_NOTE, table=teams_table(s, 200))
    if gaps := sorted(s["gaps"], key=lambda gap: -gap["hours"])[:_MOST_ROWS]:
        rows = [[g["input"], to_minute(g["start"]), to_minute(g["end"]), f"{g['hours']:,.2f}"] for g in gaps]
        text = f"The longest of {len(s['gaps']):,}. gaps.csv has them all."
        page.section("Gaps", text, table=Table(["Input", "From", "To", "Hours"], rows))
    year = max(reversed(s["years"]), key=lambda year: round(year["hours"] / 730.0))["year"]
    table = _eu_table([row for row in s["eu_indicators"] if row["year"] == year])
    page.section(f"Regulation (EU) 2024/1364, for {year}", "eu-2024-1364.csv has every year.", table=table)
    page.section(
        "Inputs", " ".join(f"{note[0].upper()}{note[1:]}." for note in s["notes"]), table=inputs_table(s["inputs"])
    )
    if record:
        files = [[one["file"] or "a download or a pipe", one["sha256"]] for one in record["inputs"]]
        page.section("To make this again", record["command"], table=Table(["File", "SHA-256"], files))
    return page.html()
