"""A site at full load in fixed weather, and how many units of each bank that takes.

`check` and `availability` both count units with `needed_units`, so they cannot disagree.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from racktwin.twin import codes, meter
from racktwin.twin.faults import Fault, disable_trips
from racktwin.twin.inputs import Inputs
from racktwin.twin.site.sizing import LOOP_NAMES, Bank, Design
from racktwin.twin.twin import Twin

_SETPOINT_SLACK_K = 1.0
_SOAK_DAYS = 0.25


@dataclass(frozen=True, eq=False)
class FullLoad:
    """A twin that has settled with every GPU at TDP, on a power chain that cannot trip, and its meter's totals."""

    twin: Twin
    total: dict[str, float]

    @classmethod
    def of(
        cls, design: Design, weather: tuple[float, float] | None = None, running: Mapping[Bank, int] | None = None
    ) -> "FullLoad":
        """Run in this dry and wet bulb, or the design day's. Of a cooling bank in `running`, only so many units do."""
        dry_c, wet_c = weather or (design.site.cooling.design_dry_bulb_c, design.site.cooling.design_wet_bulb_c)
        cooling = {bank: count for bank, count in (running or {}).items() if bank.kind >= codes.STAGES}
        out = tuple(Fault(name) for bank, count in cooling.items() for name in bank.unit_names[count:])
        twin = Twin(design.site, Inputs.build(_SOAK_DAYS, dry_bulb_c=dry_c, wet_bulb_c=wet_c, it_load=1.0, faults=out))
        disable_trips(twin.state)
        return cls(twin, meter.totals(twin.run(round(_SOAK_DAYS * 96), 900.0)[0]))

    @property
    def facility_kw(self) -> float:
        return float(self.twin.state.power["grid_w"][0]) / 1000.0

    @property
    def overheats(self) -> bool:
        return self.total["overheat_c_h"] > 0 or self.total["thermal_shutdowns"] > 0

    @property
    def missed_setpoints(self) -> list[tuple[str, float, float, bool]]:
        """Return each loop that runs too warm: its name, supply and setpoint, and whether it has chillers."""
        setpoints = (self.twin.site.setpoints.chilled_water_c, self.twin.site.setpoints.liquid_supply_c)
        return [
            (name, float(loop.supply_c), setpoint_c, bool(loop.chillers_up))
            for name, loop, setpoint_c in zip(LOOP_NAMES, self.twin.state.loop[0], setpoints, strict=True)
            if loop.present and loop.supply_c > setpoint_c + _SETPOINT_SLACK_K
        ]

    @property
    def is_cooled(self) -> bool:
        """Say whether nothing overheats and chillers hold their setpoints. A loop without any may float."""
        return not self.overheats and not any(chilled for *_, chilled in self.missed_setpoints)

    def air_heat_w(self, h: int) -> float:
        """Return the heat that a hall's CRAHs have to take, without that of their own fans."""
        hall = self.twin.state.hall[0, h]
        return float(hall.open_w + hall.indoor_w + (1.0 - hall.door_effectiveness) * hall.door_w)

    def load_w(self, bank: Bank) -> float:
        """Return what a bank carries where its rating is a limit, and 0 where temperatures show if it is enough."""
        state, site = self.twin.state, self.twin.site
        if bank.kind == codes.PDU:
            return float(np.bincount(state.group[0]["block"], state.group[0]["it_w"]).max()) * bank.needed
        if bank.kind == codes.UPS:
            return float(state.side[0]["load_w"][:, codes.UPS].sum())
        if bank.kind == codes.CRAH and site.halls[bank.place].crah_kw:
            return self.air_heat_w(bank.place)
        return 1000.0 * self.facility_kw if bank.kind < codes.STAGES else 0.0


def _fewest_that_cool(design: Design, running: Mapping[Bank, int], bank: Bank) -> int:
    def cools(count: int) -> bool:
        return FullLoad.of(design, running={**running, bank: count}).is_cooled

    return bisect_left(range(running[bank]), True, bank.needed, key=cools)


def needed_units(design: Design) -> dict[Bank, int]:
    """Return the units that each bank needs, which may be more than it has.

    They are those whose ratings cover the nameplate load. No site draws its nameplate, so where that would take a
    spare, the twin decides: the spare is needed only if full load on the design day cannot do without it.
    """
    nameplate = {bank: max(math.ceil(bank.needed * bank.duty - 1e-6), 1) for bank in design.banks}
    # Each PDU feeds a block of its own, so larger ones spare none.
    nameplate |= {bank: max(nameplate[bank], bank.needed) for bank in design.banks if bank.kind == codes.PDU}
    tight = sorted((bank for bank in design.banks if nameplate[bank] > bank.needed), key=lambda bank: bank.duty)
    if not tight:
        return nameplate
    needed = {bank: min(count, bank.needed) for bank, count in nameplate.items()}
    cooling, full = [bank for bank in tight if bank.kind >= codes.STAGES], FullLoad.of(design, running=needed)
    if not full.is_cooled:
        needed |= {bank: bank.installed for bank in cooling}
        full = FullLoad.of(design, running=needed)
        for bank in cooling:
            needed[bank] = _fewest_that_cool(design, needed, bank) if full.is_cooled else nameplate[bank]
    return needed | {bank: max(needed[bank], math.ceil(full.load_w(bank) / bank.rating_w - 1e-6)) for bank in tight}
