"""Design checks: what an engineer would object to before the site is built."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from racktwin.twin import codes
from racktwin.twin.full_load import FullLoad, needed_units
from racktwin.twin.inputs import Inputs
from racktwin.twin.physics.electrical import CONTINUOUS_SHARE
from racktwin.twin.site.schema import Site
from racktwin.twin.site.sizing import Bank, Design, with_spares

AIR_WARNING_KW, AIR_FAULT_KW = 20.0, 25.0


@dataclass(frozen=True)
class Finding:
    level: Literal["warning", "fault"]
    text: str


def rack_findings(design: Design) -> list[Finding]:
    """Hold each rack against what air and its breaker can carry."""
    findings = []
    for group in design.layout.groups:
        spec, rack_kw = group.spec, group.rack_w / 1000.0
        air_kw = design.layout.rack_air_w(group) / 1000.0
        if air_kw > AIR_WARNING_KW:
            faulty = air_kw > AIR_FAULT_KW
            verdict = (
                f"more than the {AIR_FAULT_KW:g} kW that air can carry"
                if faulty
                else f"over {AIR_WARNING_KW:g} kW, which air carries only with care"
            )
            text = (
                f"Racks {spec.name!r} give {air_kw:.1f} kW each to the hall's air, {verdict}. Lower per_rack, "
                "or add rear doors or liquid cooling."
            )
            findings.append(Finding("fault" if faulty else "warning", text))
        server = group.server
        full_kw = (server.host_busy_w + server.fan_w * (1.0 - spec.to_liquid)) / 1000.0
        full_kw += server.gpus * group.gpu.tdp_w / 1000.0 if server.gpus else 0.0
        if full_kw > server.nameplate_kw:
            text = (
                f"A server of racks {spec.name!r} can draw {full_kw:.2f} kW, more than its nameplate of "
                f"{server.nameplate_kw:g} kW, on which feeds and plant are sized. Raise nameplate_kw, or lower "
                "host_busy_w and fan_w."
            )
            findings.append(Finding("warning", text))
        used = group.rack_w / group.breaker_w
        if spec.feed_amps and used > CONTINUOUS_SHARE + 1e-9:
            text = (
                f"Racks {spec.name!r} can draw {rack_kw:.1f} kW, {used:.0%} of their {spec.feed_amps:g} A "
                "breaker; a continuous load may "
                f"use {CONTINUOUS_SHARE:.0%}. Lower per_rack, "
                f"or raise feed_amps to {np.ceil(spec.feed_amps * used / CONTINUOUS_SHARE):g}."
            )
            findings.append(Finding("fault", text))
    return findings


def hottest_cells(inputs: Inputs) -> tuple[int, int]:
    """Return the cells of the highest wet bulb, which limits towers, and of the highest dry bulb."""
    return int(inputs.outside["wet_bulb_c"].argmax()), int(inputs.outside["dry_bulb_c"].argmax())


def _heat_finding(design: Design, weather: tuple[float, float], when: str) -> tuple[Finding | None, FullLoad]:
    for running in ({}, {bank: bank.needed for bank in design.banks}):
        full = FullLoad.of(design, weather, running)
        setting = f"{when} ({weather[0]:.1f} °C, wet bulb {weather[1]:.1f} °C) at full load"
        setting += " and without its spare units" if running else ""
        missed = [
            f"the {name} loop runs at {supply_c:.1f} °C against a setpoint of {setpoint_c:.3g}"
            for name, supply_c, setpoint_c, _ in full.missed_setpoints
        ]
        if full.overheats:
            hottest = f"inlets reach {full.total['max_inlet_c']:.1f} °C and GPUs {full.total['max_gpu_c']:.1f} °C"
            text = (
                f"The cooling plant is too small for {setting}: {'; '.join([*missed, hottest])}. Enlarge it, "
                "or lower the setpoints."
            )
            return Finding("fault", text), full
        if missed:
            text = (
                f"The cooling plant is too small to hold its setpoints in {setting}: {'; '.join(missed)}. "
                "Nothing overheats."
            )
            return Finding("warning" if full.is_cooled else "fault", text), full
    return None, full


def _rating_findings(design: Design, full: FullLoad) -> list[Finding]:
    """Hold the N units of one side of the power chain, and of each hall's CRAHs, against their full load."""
    findings = []
    for bank in design.banks:
        kind, load_kw = codes.UNIT_KINDS[bank.kind], full.load_w(bank) / 1000.0
        # A switch has its transformer's rating, and the sides of a 2N chain are alike.
        repeated = bank.kind == codes.SWITCH or (bank.kind < codes.STAGES and bank.place > 0)
        if not repeated and 1000.0 * load_kw > bank.needed * bank.rating_w:
            name, table = (bank.name, "halls") if bank.kind == codes.CRAH else (kind, "power")
            text = (
                f"The {bank.needed} {name} units that the design counts on carry "
                f"{bank.needed * bank.rating_w / 1000:,.0f} kW, but full load is {load_kw:,.0f} kW. "
                f"Raise {table}.{kind}_kw to at least {np.ceil(load_kw / bank.needed):,.0f}."
            )
            findings.append(Finding("fault", text))
    return findings


def _spare_findings(design: Design, needed: dict[Bank, int]) -> list[Finding]:
    """Name the banks that have fewer spares than their redundancy promises."""
    findings = []
    for bank, count in needed.items():
        sided = bank.kind < codes.STAGES
        redundancy = (design.site.power if sided else design.site.cooling).redundancy
        if bank.kind != codes.UTILITY and bank.installed < with_spares(count, redundancy, sided):
            text = (
                f"The design day needs {count} of the {bank.installed} {bank.name} units, so they are not "
                f"{redundancy}. `availability` counts the site as down whenever fewer are up."
            )
            findings.append(Finding("warning", text))
    return findings


def check(site: Site, weather: Inputs | None = None) -> dict[str, Any]:
    """Summarise a site, and list what an engineer would object to in its design.

    Args:
        site: The data center.
        weather: Inputs in whose hottest hour the cooling is tried at full load; by default the site's design day.

    Returns:
        What `racktwin check --json` prints: counts, powers in kW, the sized `units`, the findings, and `ok` if none is
        a fault.
    """
    design = Design(site)
    layout, findings = design.layout, rack_findings(design)
    hours = [((site.cooling.design_dry_bulb_c, site.cooling.design_wet_bulb_c), "the design day's hottest hour")]
    if weather is not None:
        cells = [
            (weather.outside[cell], weather.start + np.timedelta64(round(cell * weather.cell_s), "s"))
            for cell in hottest_cells(weather)
        ]
        hours = [
            ((cell["dry_bulb_c"], cell["wet_bulb_c"]), f"the hottest hour, {time:%Y-%m-%d %H:%M} UTC")
            for cell, time in cells
        ]
    soaked, needed = [_heat_finding(design, *hour) for hour in hours], needed_units(design)
    full = max((full for _, full in soaked), key=lambda full: full.facility_kw)
    of_plant = sorted((finding for finding, _ in soaked if finding), key=lambda finding: finding.level)[:1]
    of_plant += _rating_findings(design, full)
    faulty = any(finding.level == "fault" for finding in of_plant)
    findings += of_plant if faulty else of_plant + _spare_findings(design, needed)
    return {
        "site": site.name,
        "ok": not any(finding.level == "fault" for finding in findings),
        "gpus": layout.gpus,
        "servers": layout.servers,
        "racks": layout.racks,
        "pods": int((design.topology or layout).pod_of.max()) + 1,
        "nameplate_it_kw": layout.design_it_w / 1000.0,
        "full_load_it_kw": float(full.twin.state.power["it_w"][0]) / 1000.0,
        "full_load_facility_kw": full.facility_kw,
        "rack_groups": [
            {
                "name": g.spec.name,
                "server": g.spec.server,
                "servers": g.spec.servers,
                "racks": g.racks,
                "rack_kw": g.rack_w / 1000.0,
                "cooling": g.spec.cooling + (" and rear door" if g.spec.rear_door else ""),
            }
            for g in layout.groups
        ],
        "units": [
            {"name": b.name, "needed": needed[b], "installed": b.installed, "unit_kw": b.rating_w / 1000.0}
            for b in design.banks
        ],
        "findings": [asdict(finding) for finding in findings],
    }
