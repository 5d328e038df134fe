"""The cost of ownership, as tables and as a report."""

from racktwin.report.page import Page
from racktwin.report.plots import bars, curves
from racktwin.report.retrofit import retrofit_tables
from racktwin.report.tables import Summary, Table, number
from racktwin.wording import counted


def options_table(s: Summary) -> Table:
    """Return what each way of getting the GPU-hours costs over the whole period."""
    options = s["options"]
    rows = [[part.capitalize(), *(number(o["parts"][part] or None) for o in options)] for part in options[0]["parts"]]
    rows.append(["Total", *(number(o["total"]) for o in options)])
    rows.append(["A useful GPU-hour", *(number(o["cost_per_useful_gpu_hour"], ",.2f") for o in options)])
    return Table([f"{s['currency']} in {counted(s['years'], 'year')}", *(o["option"] for o in options)], rows)


def cost_notes(s: Summary) -> list[str]:
    """Return the break-even points, the carbon score and a retrofit's payback as sentences."""
    lines = [f"Electricity costs {s['electricity_per_mwh']:,.0f} {s['currency']}/MWh on average."]
    if (working := s["working_gpus"]) and working < s["gpus"]:
        lines.append(
            f"The work takes {working:,} of the {s['gpus']:,} GPUs. The others are spares, which stand in for failed "
            "servers, or fill the last one. An owner buys them all, and a cloud bills only those that work."
        )
    for point in s["break_even"]:
        winner, share = point["cheaper_when_full"], point["utilisation"]
        when = "at any utilisation" if share is None else f"above {share:.0%} utilisation"
        lines.append(
            f"{winner.capitalize()} is cheaper than {next(o for o in point['options'] if o != winner)} {when}."
        )
    carbon = s["carbon"]
    lines.append(
        f"Software Carbon Intensity on premises: {carbon['sci_g_per_gpu_hour']:,.0f} g CO2e a useful GPU-hour, from "
        f"{carbon['operational_t']:,.0f} t of electricity ({carbon['basis']}) "
        f"and {carbon['embodied_t']:,.0f} t embodied."
    )
    if change := s.get("retrofit"):
        simple, discounted = change["payback_years"], change["discounted_payback_years"]
        interest = "never with interest" if discounted is None else f"{discounted:,.1f} with interest"
        lines.append(
            f"The retrofit to {change['site']} costs {change['capital']:,.0f} {s['currency']}. Each year it saves "
            f"{change['facility_mwh_saved_per_year']:,.0f} MWh and {change['saving_per_year']:,.0f} {s['currency']}, "
            f"and it does "
            f"{change['useful_work_ratio']:.1%} of the work. It "
            + ("never pays back." if simple is None else f"pays back in {simple:,.1f} years, or {interest}.")
        )
    assumed = sum(price["origin"] == "assumed" for price in s["prices"].values())
    return lines + [f"{assumed} of the {len(s['prices'])} prices are assumptions. Give your own with --prices."] * bool(
        assumed
    )


def cost_report(s: Summary) -> str:
    page = Page(
        f"Cost of {s['site']}",
        f"{s['gpus']:,} GPUs for {counted(s['years'], 'year')}, at {s['utilisation']:.0%} utilisation.",
    )
    page.warnings(s["warnings"])
    page.section("Four ways to get the same work done", table=options_table(s))
    page.section("What follows", table=Table([""], [[line] for line in cost_notes(s)]))
    for title, table in retrofit_tables(s) if "retrofit" in s else ():
        page.section(title, table=table)
    lines = {option["option"]: ([0, 100], option["when_idle_and_full"]) for option in s["options"]}
    page.section(
        "Cost by utilisation",
        plot=curves(lines, "GPU-hours in use, %", f"{s['currency']} in {counted(s['years'], 'year')}"),
    )
    page.section("Capital on premises", plot=bars(s["capital"], s["currency"]))
    prices = [[key, number(price["value"], ",.10g"), price["origin"]] for key, price in s["prices"].items()]
    page.section("Prices", table=Table(["Key", "Value", "Origin"], prices))
    return page.html()
