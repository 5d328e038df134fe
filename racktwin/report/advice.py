"""The service's advice for a reader: a recommendation as a table, and a what-if as a verdict."""

from racktwin.report.tables import Summary, Table, duration, number, to_minute

_NOTICED = 0.0005


def options_table(answer: Summary) -> Table:
    options = [("recommended", answer["expected"]), ("run now", answer["run_now"])]
    rows = [
        [
            what,
            one["site"],
            *(to_minute(one[key]) for key in ("start", "finish")),
            number(one["gpu_cap_w"]),
            number(one["energy_kwh"], ",.1f"),
            "{:,.1f} ({:,.1f} to {:,.1f})".format(one["co2e_kg"], *one["co2e_kg_interval"]),
            f"{one['cost']:,.2f} {one['currency']}",
        ]
        for what, one in [*options, *(("runner-up", one) for one in answer["runners_up"])]
    ]
    return Table(["", "Site", "Start, UTC", "Finish", "Cap W", "kWh", "kg CO2e (90%)", "Cost"], rows)


def verdict(before: Summary, after: Summary) -> str:
    """Return what a change does to a simulated site, in words: harm first, then energy, then work."""
    saved_kwh, whole_kwh = before["facility_kwh"] - after["facility_kwh"], before["facility_kwh"]
    energy = "The energy stays the same."
    if abs(saved_kwh) >= _NOTICED * whole_kwh:
        kg = before["co2e_kg"] - after["co2e_kg"]
        energy = (
            f"It {'saves' if saved_kwh > 0 else 'adds'} {abs(saved_kwh):,.0f} kWh ({abs(saved_kwh) / whole_kwh:.1%}), "
            f"with {abs(kg):,.0f} kg {'less' if kg > 0 else 'more'} CO2e."
        )
    lost = 1.0 - after["useful_gpu_hours"] / before["useful_gpu_hours"] if before["useful_gpu_hours"] else 0.0
    work = f" Jobs do {abs(lost):.1%} {'less' if lost > 0 else 'more'} work." * (abs(lost) >= _NOTICED)
    heat = f"the hottest GPU reaches {after['max_gpu_c']:.0f} °C and the hottest inlet {after['max_inlet_c']:.0f} °C"
    if after["downtime_s"] > before["downtime_s"]:
        return f"Not safe: servers are down for {duration(after['downtime_s'])}, and {heat}.{work}"
    if after["overheat_c_h"] > before["overheat_c_h"]:
        return f"Not safe: the site overheats, and {heat}. {energy}{work}"
    return f"{'Overheats no more than now' if after['overheat_c_h'] else 'Safe'}: {heat}. {energy}{work}"
