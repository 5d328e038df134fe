"""A retrofit as tables, shared by the page and the terminal."""

from racktwin.report.tables import Summary, Table, number
from racktwin.wording import counted


def _units(units: Summary | None) -> str:
    return f"{units['installed']} x {units['unit_kw']:,.0f} kW" if units else ""


def _plant(change: Summary) -> Table:
    needed = {unit["name"]: str(unit["needed"]) for unit in change["units"]}
    rows = [
        [
            row["name"],
            row["action"],
            _units(row["before"]),
            _units(row["after"]),
            needed[row["name"]] if row["after"] else "",
            number(row["bought_kw"]) if row["bought_kw"] else "",
        ]
        for row in change["plant"]
    ]
    return Table(["Units", "Are", "Before", "After", "Needed after", "kW bought"], rows)


def _by_phase(change: Summary, title: str, key: str, spec: str, totals: dict[str, tuple[str, str]]) -> Table:
    """Return the items under a key and then some totals, in a column for each phase and one for the whole."""
    columns = {f"Phase {at}": phase for at, phase in enumerate(change["phases"], 1) if len(change["phases"]) > 1}
    columns["In all"] = change
    rows = [
        [item, *(number(one[key].get(item), spec) for one in columns.values())]
        for item in change[key]
        if any(abs(one[key].get(item, 0.0)) >= 0.05 for one in columns.values())
    ]
    rows += [[label, *(number(one[name], own) for one in columns.values())] for label, (name, own) in totals.items()]
    return Table([title, *columns], rows)


def _glycol(share: float | None) -> str:
    return "too cold for propylene glycol" if share is None else f"{share:.0%} propylene glycol" if share else "water"


def _specification(change: Summary) -> Table:
    spec, rows = change["specification"], []
    for hall in spec["halls"]:
        where = f", {hall['hall']}" if len(spec["halls"]) > 1 else ""
        if c := hall["coolant"]:
            cdus = f"{c['cdus_needed']} are needed; they take {c['heat_kw']:,.0f} kW at full load"
            coolant = (
                f"up to {c['rack_l_per_min']:,.0f} L/min a rack; {c['supply_c']:.1f} to {c['return_c']:.1f} °C at "
                f"full load on the design day; {c['litres']:,.0f} L of {_glycol(c['glycol_share'])}"
            )
            rows.append([f"CDUs{where}", f"{c['cdus_installed']} x {c['cdu_kw']:,.0f} kW", cdus])
            rows.append([f"Coolant{where}", number(c["l_per_min"], unit=" L/min"), coolant])
        air = f"at full load; up to {hall['rack_air_kw']:.1f} kW a rack by nameplate"
        before = "" if where else f"; it was {spec['air_kw_before']:,.0f} kW"
        rows.append([f"Heat left to the air{where}", number(hall["air_kw"], unit=" kW"), air + before])
    for loop in spec["loops"]:
        name, frost = f"{loop['loop'].capitalize()} loop", loop["glycol_share"] != 0
        water = f"{loop['supply_c']:.1f} to {loop['return_c']:.1f} °C for {loop['capacity_kw']:,.0f} kW; "
        water += _glycol(loop["glycol_share"]) + f", for this run's coldest {spec['coldest_c']:.0f} °C" * frost
        hours = (
            f"a year without chillers; {loop['partial_hours']:,.0f} h beside them; the loop is above its setpoint "
            f"for {loop['hours_above_setpoint']:,.0f} h"
        )
        rows.append([name, number(loop["l_per_min"], unit=" L/min"), water])
        rows.append([f"{name}'s economiser", number(loop["economiser_hours"], unit=" h"), hours])
    rows.append(["Power set free", number(spec["power_freed_kw"], unit=" kW"), "at full load on the design day"])
    floor = f"{counted(spec['racks_freed'], 'rack is', 'racks are')} freed, and each CDU takes the place of one"
    return Table(
        ["What", "Figure", "Note"], [*rows, ["Floor set free", number(spec["floor_freed_m2"], unit=" m²"), floor]]
    )


def retrofit_tables(s: Summary) -> list[tuple[str, Table]]:
    """Return the titles and tables of the retrofit in a cost of ownership."""
    change, currency, tables = s["retrofit"], s["currency"], []
    for at, phase in enumerate(change["phases"], 1):
        name = f"Phase {at}, {phase['site']}" if len(change["phases"]) > 1 else "The retrofit"
        tables += [(f"{name}: plant", _plant(phase)), (f"{name}: specification, simulated", _specification(phase))]
    paid = {"Cost" if abs(change["capital"] - sum(change["bought"].values())) < 1 else "Quoted": ("capital", ",.0f")}
    energy = {"Facility": ("facility_mwh_saved_per_year", ",.1f")}
    years = {"Payback, years": ("payback_years", ",.1f"), "With interest": ("discounted_payback_years", ",.1f")}
    money = {"Saving": ("saving_per_year", ",.0f")} | years
    return [
        *tables,
        ("What it buys", _by_phase(change, currency, "bought", ",.0f", paid)),
        ("The energy that it saves, simulated", _by_phase(change, "MWh a year", "mwh_saved_by_part", ",.1f", energy)),
        ("The money that it saves", _by_phase(change, f"{currency} a year", "savings_per_year", ",.0f", money)),
    ]
