"""Design checks: what an engineer would object to before the site is built."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from racktwin.twin import codes, meter
from racktwin.twin.faults import Fault
from racktwin.twin.inputs import Inputs
from racktwin.twin.physics.electrical import CONTINUOUS_SHARE
from racktwin.twin.site.schema import Site
from racktwin.twin.site.sizing import LOOP_NAMES, Design
from racktwin.twin.twin import Twin

AIR_WARNING_KW, AIR_FAULT_KW = 20.0, 25.0
_SETPOINT_SLACK_K = 1.0
_SOAK_DAYS = 0.25


@dataclass(frozen=True)
class Finding:
    level: Literal["warning", "fault"]
    text: str


def rack_findings(design: Design) -> list[Finding]:
    """Hold each rack against what air and its breaker can carry."""
    findings = []
    for group in design.layout.groups:
        spec, rack_kw = group.spec, group.rack_w / 1000.0
        air_kw = rack_kw * (1.0 - spec.to_liquid) * (1.0 - design.site.cooling.door_effectiveness * spec.rear_door)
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


def _soak(design: Design, dry_bulb_c: float, wet_bulb_c: float, spares: bool) -> Twin:
    """Run the site at full load in fixed weather, on a power chain that cannot trip."""
    cooling = [bank for bank in design.banks if bank.kind >= codes.STAGES]
    out = () if spares else tuple(Fault(name) for bank in cooling for name in bank.unit_names[bank.needed :])
    twin = Twin(
        design.site, Inputs.build(_SOAK_DAYS, dry_bulb_c=dry_bulb_c, wet_bulb_c=wet_bulb_c, it_load=1.0, faults=out)
    )
    twin.state.side["overload_s"] = np.inf
    return twin


def _heat_finding(design: Design, dry_bulb_c: float, wet_bulb_c: float, when: str) -> tuple[Finding | None, Twin]:
    site = design.site
    for spares in (True, False):
        twin = _soak(design, dry_bulb_c, wet_bulb_c, spares)
        total = meter.totals(twin.run(round(_SOAK_DAYS * 96), 900.0)[0])
        setting = f"{when} ({dry_bulb_c:.1f} °C, wet bulb {wet_bulb_c:.1f} °C) at full load" + (
            "" if spares else " and without its spare units"
        )
        setpoints = (site.setpoints.chilled_water_c, site.setpoints.liquid_supply_c)
        missed = [
            f"the {name} loop runs at {loop.supply_c:.1f} °C against a setpoint of {setpoint:g}"
            for name, loop, setpoint in zip(LOOP_NAMES, twin.state.loop[0], setpoints, strict=True)
            if loop.present and loop.supply_c > setpoint + _SETPOINT_SLACK_K
        ]
        if total["overheat_c_h"] > 0 or total["thermal_shutdowns"] > 0:
            effects = [*missed, f"inlets reach {total['max_inlet_c']:.1f} °C and GPUs {total['max_gpu_c']:.1f} °C"]
            text = (
                f"The cooling plant is too small for {setting}: {'; '.join(effects)}. Enlarge it, "
                "or lower the setpoints."
            )
            return Finding("fault", text), twin
        if missed:
            undersized = any(
                loop.chillers_up and loop.supply_c > s + _SETPOINT_SLACK_K
                for loop, s in zip(twin.state.loop[0], setpoints, strict=True)
            )
            text = (
                f"The cooling plant is too small to hold its setpoints in {setting}: {'; '.join(missed)}. "
                "Nothing overheats."
            )
            return Finding("fault" if undersized else "warning", text), twin
    return None, twin


def _power_findings(design: Design, twin: Twin) -> list[Finding]:
    """Hold the N units of one side against the whole site's full load."""
    sides, power, findings = twin.state.side[0], twin.state.power[0], []
    blocks_w = np.bincount(twin.state.group[0]["block"], twin.state.group[0]["it_w"])
    loads_w = {
        codes.TRANSFORMER: power.grid_w,
        codes.GENERATOR: power.grid_w,
        codes.UPS: sides["load_w"][:, codes.UPS].sum(),
    }
    loads_w[codes.PDU] = blocks_w.max() * design.site.power.units
    for bank in design.banks:
        if bank.place == 0 and loads_w.get(bank.kind, 0.0) > bank.needed * bank.rating_w:
            kind, load_kw = codes.UNIT_KINDS[bank.kind], loads_w[bank.kind] / 1000.0
            text = (
                f"The {bank.needed} {kind} units that the design counts on carry "
                f"{bank.needed * bank.rating_w / 1000:,.0f} kW, but full "
                f"load is {load_kw:,.0f} kW. Raise power.{kind}_kw to at least {np.ceil(load_kw / bank.needed):,.0f}."
            )
            findings.append(Finding("fault", text))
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
    hours = [(site.cooling.design_dry_bulb_c, site.cooling.design_wet_bulb_c, "the design day's hottest hour")]
    if weather is not None:
        cells = [
            (weather.outside[cell], weather.start + np.timedelta64(round(cell * weather.cell_s), "s"))
            for cell in hottest_cells(weather)
        ]
        hours = [
            (cell["dry_bulb_c"], cell["wet_bulb_c"], f"the hottest hour, {time:%Y-%m-%d %H:%M} UTC")
            for cell, time in cells
        ]
    soaked = [_heat_finding(design, *hour) for hour in hours]
    findings += sorted((finding for finding, _ in soaked if finding), key=lambda finding: finding.level)[:1]
    twin = max((twin for _, twin in soaked), key=lambda twin: twin.state.power["grid_w"][0])
    findings += _power_findings(design, twin)
    return {
        "site": site.name,
        "ok": not any(finding.level == "fault" for finding in findings),
        "gpus": layout.gpus,
        "servers": layout.servers,
        "racks": layout.racks,
        "pods": int(layout.pod_of.max()) + 1,
        "nameplate_it_kw": layout.design_it_w / 1000.0,
        "full_load_it_kw": float(twin.state.power["it_w"][0]) / 1000.0,
        "full_load_facility_kw": float(twin.state.power["grid_w"][0]) / 1000.0,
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
            {"name": b.name, "needed": b.needed, "installed": b.installed, "unit_kw": b.rating_w / 1000.0}
            for b in design.banks
        ],
        "findings": [asdict(finding) for finding in findings],
    }
