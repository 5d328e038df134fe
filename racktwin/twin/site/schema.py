"""The site file's schema. A figure without a source in its description is a typical value, not a measured one."""

from collections import defaultdict
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from racktwin.config import Strict
from racktwin.errors import suggest
from racktwin.twin.site.catalogue import Accelerator, Catalogue, Loss, Name, NonNegative, Positive, Range, Share
from racktwin.twin.site.fault_schema import Faults
from racktwin.twin.site.limits import check_sizes, check_total_kw
from racktwin.twin.site.network_schema import Network
from racktwin.twin.site.ratings import OR_FAHRENHEIT, AirFlow, Kilowatts

FORMAT = 1
MAX_SERVERS = 200_000
MAX_HALL_UNITS = 100_000

Redundancy = Literal["N", "N+1", "N+2", "2N"]
Units = Annotated[int, Field(ge=1, le=60)]
Effectiveness = Annotated[float, Field(ge=0.2, le=0.95)]
Kelvin = Annotated[float, Field(ge=0.5, le=30)]
Installed = Annotated[int, Field(ge=1, le=500)]
Outdoors = Annotated[float, Field(ge=-40, le=60), OR_FAHRENHEIT]


class Hall(Strict):
    """A room of racks with its own air, CRAHs and CDUs."""

    name: Name
    """What rack groups call it."""
    containment: Literal["contained", "open"] = "contained"
    """Sets `recirculation`: 0.04 or 0.2."""
    recirculation: Annotated[float, Field(ge=0, le=0.6)] | None = None
    """Share of inlet air that is exhaust."""
    dew_point_c: Annotated[float, Field(ge=-20, le=28), OR_FAHRENHEIT] = 12
    """Coolant and rear-door water stay 2 K above this."""
    air_m3: Positive | None = None
    """Air volume; by default 3 m³ for each nameplate kW."""
    envelope_w_per_k: Positive | None = None
    """Heat lost through walls, roof and leaks after a thermal shutdown; by default it follows from `air_m3`."""
    crahs: Annotated[int, Field(ge=1)] | None = None
    """CRAHs installed, spares included."""
    crah_kw: Kilowatts | None = None
    """Net sensible cooling of one CRAH; by default N of them take the nameplate heat that goes to air."""
    crah_unit_m3_per_s: AirFlow | None = None
    """Air flow of one CRAH; by default what the racks draw at full fan speed for its rated heat."""
    crah_m3_per_s: AirFlow | None = None
    """Or that of the N CRAHs together."""
    cdus: Annotated[int, Field(ge=1)] | None = None
    """CDUs installed, spares included."""
    cdu_kw: Kilowatts | None = None
    """Rated heat of the N CDUs together; by default the nameplate heat that goes to liquid."""

    @model_validator(mode="after")
    def _one_air_flow(self) -> Self:
        if self.crah_unit_m3_per_s and self.crah_m3_per_s:
            raise ValueError("give crah_unit_m3_per_s, for one CRAH, or crah_m3_per_s, for the N together, not both.")
        return self


class Racks(Strict):
    """A group of alike racks."""

    name: Name = "racks"
    """Shown in reports."""
    hall: str | None = None
    """By default the first."""
    server: str
    """Name in the catalogue."""
    servers: Annotated[int, Field(ge=1, le=MAX_SERVERS)]
    """Servers in the group; the last rack may be part-filled."""
    per_rack: Annotated[int, Field(ge=1, le=100)]
    """Servers in a rack."""
    partitions: Annotated[list[Name], Field(max_length=100)] = []
    """The scheduler's partitions that hold these servers. A job that names one runs only there."""
    nodes: Annotated[str, Field(max_length=100_000)] | None = None
    """Their names as a Slurm host list, such as "gpu[01-16]". A job that ran on them is taken to need their GPUs."""
    gres_type: Name | None = None
    """The cluster's own name for these GPUs, as in `--gres=gpu:NAME:1`. Jobs are matched by it, and advice uses it."""
    nvlink: bool = False
    """All GPUs of a rack share NVLink, as in an NVL72, so a job inside one sends nothing over the fabric."""
    cooling: Literal["air", "liquid"] = "air"
    """Heat sinks, or cold plates."""
    liquid_share: Annotated[float, Field(ge=0.3, le=0.98)] | None = None
    """Share of the heat that cold plates take; by default 0.87, as HPE gives for an NVL72."""
    rear_door: bool = False
    """Chilled-water doors cool the exhaust."""
    feed_volts: Positive = 415
    """Three-phase voltage of each rack feed."""
    feed_amps: Positive | None = None
    """Its breaker; by default the least that keeps the nameplate at 80%."""
    dual_corded: bool = True
    """In a 2N site, either side can carry the rack. Otherwise PDU blocks take the sides in turn."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.cooling == "air" and self.liquid_share is not None:
            raise ValueError('liquid_share needs cooling = "liquid".')
        return self

    @property
    def to_liquid(self) -> float:
        """Return the share of heat that goes to cold plates."""
        return 0.0 if self.cooling == "air" else self.liquid_share or 0.87


class Setpoints(Strict):
    """Design values of the controls."""

    supply_air_c: Annotated[float, Field(ge=10, le=40), OR_FAHRENHEIT] = 20
    """Air leaving the CRAHs."""
    chilled_water_c: Annotated[float, Field(ge=4, le=35), OR_FAHRENHEIT] = 10
    """The cold loop's supply."""
    liquid_supply_c: Annotated[float, Field(ge=10, le=50), OR_FAHRENHEIT] = 27
    """The warm loop's supply to the CDUs."""
    air_flow: Annotated[float, Field(ge=0.5, le=2)] = 1.1
    """CRAH air over the air that racks draw."""
    chilled_flow: Annotated[float, Field(ge=0.2, le=1)] = 1
    """The cold loop's flow, as a share of design."""
    liquid_flow: Annotated[float, Field(ge=0.2, le=1)] = 1
    """Flow of the warm loop and of the coolant, likewise."""
    tower_effort: Annotated[float, Field(ge=0.2, le=1)] = 1
    """Highest speed to which tower fans may modulate."""


class Reuse(Strict):
    """A customer for a loop's heat."""

    demand_kw: Positive
    """Heat wanted in cold weather."""
    full_below_c: Outdoors = -5
    """Outdoor temperature of full demand."""
    none_above_c: Outdoors = 16
    """Outdoor temperature at which demand ends."""
    return_c: Annotated[float, Field(ge=0, le=90)] = 30
    """Without a heat pump, only heat above this is of use."""
    heat_pump_to_c: Annotated[float, Field(ge=35, le=120)] | None = None
    """A heat pump lifts the heat to this; its electricity counts as `other`."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.none_above_c <= self.full_below_c:
            raise ValueError("none_above_c must lie above full_below_c.")
        return self


class Loop(Strict):
    """A facility water loop and its plant."""

    capacity_kw: Kilowatts | None = None
    """Heat that the N units are sized for; by default the nameplate heat that reaches the loop."""
    chiller: str = "water-cooled"
    """Name in the catalogue, or "none"."""
    chillers: Installed | None = None
    """Chillers installed, spares included."""
    chiller_kw: Kilowatts | None = None
    """Reference capacity of one chiller; by default what meets `capacity_kw` on the design day."""
    rejection: Literal["tower", "dry-cooler", "adiabatic"] = "tower"
    """What cools the condensers and the economiser."""
    economiser: bool = True
    """An exchanger lets that water cool the loop directly."""
    rise_k: Kelvin | None = None
    """Return over supply at design heat: 7 cold, 10 warm."""
    litres_per_kw: Annotated[float, Field(ge=1, le=1000)] = 6
    """Water in pipes and tanks."""
    pumps: Installed | None = None
    """The loop's pumps installed, spares included."""
    pump_kpa: NonNegative = 170
    """Head of the loop's pumps."""
    tower_pump_kpa: NonNegative = 200
    """Head of the tower pumps, which are staged with the load."""
    economiser_kpa: NonNegative = 50
    """Further head while the economiser runs."""
    towers: Installed | None = None
    """Towers or coolers installed, spares included."""
    tower_kw: Kilowatts | None = None
    """Design heat of the N towers or coolers; by default the loop's plus its compressors'."""
    approach_k: Kelvin | None = None
    """At design heat: 3.9 over the wet bulb for a tower (EnergyPlus), 7 over the air for a dry cooler."""
    range_k: Kelvin = 5.6
    """Drop of the water through the tower (EnergyPlus)."""
    approach_widens: bool = True
    """A tower's approach grows in cold air."""
    fan_share: Annotated[float, Field(ge=0, le=0.1)] | None = None
    """Fan power over design heat: 0.015 for a tower, 0.025 for a dry cooler."""
    cycles: Annotated[float, Field(ge=1.5, le=20)] = 4
    """Cycles of concentration of tower water."""
    exchanger_approach_k: Annotated[float, Field(ge=0, le=10)] = 1.5
    """Of the economiser, at design heat."""
    condenser_approach_k: Annotated[float, Field(ge=0, le=20)] = 4
    """With chillers alone, tower fans aim this far above the wet bulb."""
    condenser_min_c: Annotated[float, Field(ge=0, le=32)] = 18
    """But never below this."""
    reuse: Reuse | None = None
    """A customer for the heat."""

    @model_validator(mode="after")
    def _can_cool(self) -> Self:
        if self.chiller == "none" and not self.economiser:
            raise ValueError("with no chiller and no economiser nothing cools this loop. Enable one of them.")
        return self


class Cooling(Strict):
    """The cooling plant."""

    redundancy: Redundancy = "N+1"
    """Of chillers, towers, pumps, CRAHs and CDUs. Spare fans and exchangers run, and share the load."""
    units: Units = 2
    """The N of each loop. Halls get more CRAHs and CDUs where 200 kW and 600 kW each would not do."""
    design_dry_bulb_c: Outdoors = 40
    """The design day."""
    design_wet_bulb_c: Outdoors = 28
    """The design day."""
    crah_effectiveness: Effectiveness = 0.75
    """Of the coils at design flows."""
    crah_pa: NonNegative = 600
    """Fan pressure at full speed."""
    door_effectiveness: Effectiveness = 0.7
    """Of rear doors."""
    cdu_effectiveness: Effectiveness = 0.8
    """Of the CDUs' exchangers at design flows."""
    cdu_pump_share: Annotated[float, Field(ge=0, le=0.1)] = 0.015
    """Pump power over rated heat (Vertiv: 9 kW for 600 kW)."""
    coolant_l_per_min_per_kw: Annotated[float, Field(ge=0.3, le=6)] = 1.5
    """Flow of the coolant, for each kW of the CDUs' rating (Open Compute Project)."""
    coolant_supply_c: Annotated[float, Field(ge=10, le=55), OR_FAHRENHEIT] | None = None
    """The CDUs' valves throttle the warm loop's water to hold the coolant here. By default they stay open."""
    coolant_litres_per_kw: Annotated[float, Field(ge=0.5, le=20)] = 2
    """Coolant between CDUs and cold plates."""
    chiller_restart_minutes: NonNegative = 5
    """After power returns; older chillers need 10 to 15 (Schneider white paper 179)."""
    inlet_limit_c: Annotated[float, Field(ge=20, le=45)] = 32
    """A warmer rack inlet counts as overheating (ASHRAE class A1)."""
    inlet_trip_c: Annotated[float, Field(ge=35, le=70)] = 45
    """Servers, network and storage shut down at this inlet."""
    cold_loop: Loop = Loop()
    """Chilled water for CRAHs and rear doors."""
    warm_loop: Loop = Loop()
    """Facility water for the CDUs; built only where there are liquid racks."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.design_wet_bulb_c > self.design_dry_bulb_c:
            raise ValueError("design_wet_bulb_c cannot lie above design_dry_bulb_c.")
        return self


class Power(Strict):
    """The power chain. A loss is a, b, c in: loss over rating = a + b x + c x², at load share x."""

    redundancy: Redundancy = "N+1"
    """2N is two whole sides, each with a utility feed of its own."""
    units: Units = 2
    """The N of transformers, switches, generators, UPS modules and PDUs."""
    ups: str = "double-conversion"
    """Name in the catalogue."""
    ups_modules: Installed | None = None
    """Modules installed, spares included; in a 2N site, on each side."""
    ups_kw: Kilowatts | None = None
    """Rating of one module; by default N of them carry the nameplate load."""
    pdu_kw: Kilowatts | None = None
    """Rating of one PDU; by default it carries its block of racks."""
    transformer_kw: Kilowatts | None = None
    """Rating of one transformer or switch; by default N carry the site on the design day."""
    generator_kw: Kilowatts | None = None
    """Rating of one generator, likewise."""
    utility_kw: Kilowatts | None = None
    """Rating of a utility feed, likewise."""
    transformer_loss: Loss = [0.002, 0.0, 0.008]
    """Medium-voltage transformers."""
    switch_loss: Loss = [0.0, 0.0, 0.005]
    """Switchgear (Schneider white paper 113)."""
    pdu_loss: Loss = [0.0005, 0.0, 0.003]
    """PDUs without transformers; old ones with them have 0.015, 0, 0.015."""
    wiring_loss: Annotated[float, Field(ge=0, le=0.1)] = 0.01
    """The c of rack feeds (Schneider white paper 113)."""
    lighting_share: Annotated[float, Field(ge=0, le=0.5)] = 0.005
    """Lights and offices over nameplate IT power."""
    on_ups: list[Literal["rack-pumps", "crah-fans", "loop-pumps"]] = ["rack-pumps"]
    """Cooling that rides through an outage."""
    battery_minutes: Positive = 5
    """At the modules' full load."""
    peukert: Annotated[float, Field(ge=1, le=1.6)] = 1.2
    """Runtime goes with load to the minus this; about 1.05 for lithium."""
    bypass: bool = False
    """With no UPS module left, racks run on raw mains rather than stop."""
    generators: bool = True
    """The site has generators."""
    generator_start_s: NonNegative = 15
    """From loss of mains to carrying load."""
    generator_step_share: Share = 0.5
    """Largest load step that running generators accept, over their rating; the swing drill holds them to it."""
    generator_heater_share: Annotated[float, Field(ge=0, le=0.05)] = 0.003
    """Standby heaters over rating (Schneider white paper 113)."""
    fuel_hours: Positive = 48
    """Tank size, at the N generators' full load."""
    emergency_cap: Annotated[float, Field(gt=0, le=1)] = 1
    """GPU cap, as a share of TDP, while the whole site is on battery."""
    trip_reset_minutes: Positive = 30
    """A unit or a rack's breaker that tripped on overload comes back after this."""
    breaker_hold: Annotated[float, Field(ge=1, le=1.5)] = 1.13
    """The highest load, over its rating, that a rack's breaker carries for good (IEC 60898)."""
    breaker_trip_s: Annotated[float, Field(ge=1, le=3600)] = 120
    """How long it carries twice its rating, from cold."""
    breaker_instant: Annotated[float, Field(ge=2, le=50)] = 10
    """The load at which it trips at once."""
    cap_delay_s: Annotated[float, Field(ge=0, le=300)] = 0
    """Time until a new power cap acts: seconds through the driver, and up to 40 out of band (POLCA)."""


class Battery(Strict):
    """Storage at the utility's meter, apart from the UPS's reserve. It starts half full."""

    kw: Annotated[float, Field(ge=0, le=1e7)] = 0
    """The most that it charges or discharges."""
    kwh: Annotated[float, Field(ge=0, le=1e8)] = 0
    """What it can hold and use."""
    round_trip: Annotated[float, Field(ge=0.2, le=1)] = 0.88
    """Energy out over energy in."""
    wear_per_mwh: NonNegative = 20
    """For what it discharges, in the currency of the prices."""
    charge_below: Annotated[float, Field(ge=-10, le=10)] = 0.8
    """Without a policy, it charges when the price is below this times the mean of about the last two days."""
    discharge_above: Annotated[float, Field(ge=0, le=1000)] = 1.5
    """And discharges above this."""
    reserve: Share = 0.25
    """The charge that it then keeps for peaks and power limits; 1 leaves it to those alone."""
    shave_above: Annotated[float, Field(ge=0, le=10)] = 1.1
    """Under a demand charge, it holds the month's peak so far, or this times the mean draw if that is more."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.charge_below > self.discharge_above:
            raise ValueError("charge_below cannot lie above discharge_above.")
        return self


class Priority(Strict):
    """Weights of Slurm's multifactor priority. Each factor goes from 0 to 1. Without any, jobs go by arrival."""

    age: NonNegative = 0
    """PriorityWeightAge: for the time that a job has waited."""
    size: NonNegative = 0
    """PriorityWeightJobSize: for its share of the site's GPUs or cores, so that large jobs go first."""
    fair_share: NonNegative = 0
    """PriorityWeightFairshare: for how little its user has run of late. All users have equal shares."""
    recorded: NonNegative = 0
    """For the `priority` that the trace gives it, over the trace's highest."""
    max_age_days: Positive = 7
    """PriorityMaxAge: a longer wait adds nothing."""
    half_life_days: Positive = 7
    """PriorityDecayHalfLife: past use counts half after this."""


class Scheduler(Strict):
    """The batch scheduler and power management."""

    queue: Literal["backfill", "fifo"] = "backfill"
    """EASY backfill on requested times, or strict order."""
    backfill_depth: Annotated[int, Field(ge=1, le=100_000)] = 100
    """Jobs behind the head that backfill looks at."""
    placement: Literal["packed", "spread", "coolest"] = "packed"
    """Fullest server first, emptiest first, or the one with the coolest GPUs."""
    topology_aware: bool = False
    """With a fabric, a job takes its idle servers under as few switches as it can, whatever `placement` says."""
    gpu_cap_w: Positive | None = None
    """Power cap of the first rack group that has GPUs; other types get the same share of their TDP."""
    sleep_after_minutes: NonNegative | None = None
    """Idle servers sleep after this; by default never."""
    spare_servers: Annotated[int, Field(ge=0)] = 0
    """Idle servers kept awake all the same."""
    max_jobs_per_user: Annotated[int, Field(ge=1, le=10**9)] | None = None
    """Running jobs. Where a trace names no users, its teams stand for them."""
    max_gpus_per_user: Positive | None = None
    """GPUs held at once. A job that wants more by itself is too big."""
    max_cpus_per_user: Positive | None = None
    """Cores of CPU nodes held at once."""
    rescale_run_times: bool = False
    """Scale the run time of a job whose GPU type the site lacks by the two GPUs' peaks. By default it stays."""
    priority: Priority = Priority()


class Workload(Strict):
    """The synthetic work that runs when no jobs are given."""

    load: Annotated[float, Field(gt=0, le=5)] = 0.7
    """Offered GPU-hours over capacity, inference included."""
    inference_share: Share = 0.15
    """Share of that which is inference."""
    training_gpus: Annotated[int, Field(ge=1, le=2_000_000)] | None = None
    """Run one endless pre-training job of this size instead."""
    it_load: Share | None = None
    """Or hold every GPU at this share of its range."""
    held_gpus: Annotated[int, Field(ge=1)] | None = None
    """The GPUs that this load occupies, and that a cloud would bill. By default that share of all."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.training_gpus and self.it_load is not None:
            raise ValueError("give training_gpus or it_load, not both.")
        return self


class Line(Strict):
    """A broken line in one input."""

    at: Annotated[list[float], Field(min_length=2)]
    """Values of the input, rising."""
    add: list[float]
    """What is added at each."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if len(self.at) != len(self.add) or self.at != sorted(self.at):
            raise ValueError("at must rise, and add must be as long.")
        return self


class Calibration(Strict):
    """Written by `racktwin calibrate`: how far this site file can be trusted, and where."""

    telemetry: str
    """What it was fitted to."""
    start: str
    """From when."""
    end: str
    """Until when."""
    errors: dict[str, dict[str, float]] = {}
    """By channel, on later data than was fitted: `mae`, `cv_rmse`, `bias`, and the `half_width` of a 90% interval."""
    seen: dict[str, Range] = {}
    """The lowest and highest value of each control and condition in that data."""
    residuals: dict[str, dict[str, Line]] = {}
    """By channel and input, what a replay adds to the physics. It was learned, and nothing else uses it."""


class Site(Catalogue):
    """A data center, as `load_site` returns it. Its fields are the tables of a site file; see docs/site-file.md."""

    format: int = FORMAT
    """Version of this file's format."""
    name: Name = "site"
    """Shown in reports."""
    description: str = ""
    """Shown in reports."""
    solar_kw: Annotated[float, Field(ge=0, le=1e7)] = 0
    """The rating of its solar plant, whose output a scenario's `solar` gives."""
    halls: Annotated[list[Hall], Field(min_length=1, max_length=100)] = [Hall(name="main")]
    racks: Annotated[list[Racks], Field(min_length=1, max_length=1000)]
    network: Network = Network()
    setpoints: Setpoints = Setpoints()
    cooling: Cooling = Cooling()
    power: Power = Power()
    battery: Battery = Battery()
    scheduler: Scheduler = Scheduler()
    workload: Workload = Workload()
    faults: Faults = Faults()
    calibration: Calibration | None = None

    @model_validator(mode="after")
    def _names_resolve(self) -> Self:
        halls = [hall.name for hall in self.halls]
        if len(set(halls)) < len(halls):
            raise ValueError("two halls have the same name.")
        for racks in self.racks:
            if racks.hall is not None and racks.hall not in halls:
                raise ValueError(
                    f"racks {racks.name!r} name no known hall: {racks.hall!r}. {suggest(racks.hall, halls)}"
                )
            server = self.find("servers", racks.server)
            if server.gpus:
                self.find("accelerators", server.accelerator)
            elif racks.gres_type:
                raise ValueError(f"racks {racks.name!r}: {racks.server} has no GPUs, so they take no gres_type.")
            if server.needs_liquid and racks.cooling == "air":
                raise ValueError(f'racks {racks.name!r}: {racks.server} needs cooling = "liquid".')
        for empty in set(halls) - {racks.hall or halls[0] for racks in self.racks}:
            raise ValueError(f"hall {empty!r} has no racks. Give it some, or remove it.")
        if sum(racks.servers for racks in self.racks) > MAX_SERVERS:
            raise ValueError(f"a site holds at most {MAX_SERVERS:,} servers.")
        for loop in (self.cooling.cold_loop, self.cooling.warm_loop):
            if loop.chiller != "none":
                self.find("chillers", loop.chiller)
        self.find("ups", self.power.ups)
        if self.scheduler.topology_aware and not self.network.fabric:
            raise ValueError("scheduler.topology_aware needs a [network.fabric].")
        first, cap_w = _first_gpu(self), self.scheduler.gpu_cap_w
        if cap_w is not None and not first.min_cap_w <= cap_w <= first.tdp_w:
            raise ValueError(
                f"scheduler.gpu_cap_w must lie from {first.min_cap_w:g} to {first.tdp_w:g} W, not {cap_w:g}."
            )
        return self

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        check_sizes(self.model_dump(exclude={"calibration"}))
        it_kw = defaultdict(float, {"network.storage_kw": self.network.storage_kw})
        for racks in self.racks:
            server = self.find("servers", racks.server)
            it_kw[f"racks.servers times the nameplate_kw of {racks.server}"] += racks.servers * server.nameplate_kw
            it_kw["network.w_per_gpu"] += racks.servers * server.gpus * self.network.w_per_gpu / 1000.0
        check_total_kw("nameplate IT power", it_kw)
        if sum((hall.crahs or 0) + (hall.cdus or 0) for hall in self.halls) > MAX_HALL_UNITS:
            raise ValueError(f"halls.crahs and halls.cdus come to more than the limit of {MAX_HALL_UNITS:,} units.")
        check_total_kw("CDU rating", {f"halls.{hall.name}.cdu_kw": hall.cdu_kw or 0.0 for hall in self.halls})
        return self


def first_gpu_racks(site: Site) -> Racks:
    """Return the first rack group that has GPUs: the one that inference, `gpu_cap_w` and calibration mean."""
    for racks in site.racks:
        if site.find("servers", racks.server).gpus:
            return racks
    raise ValueError("a site needs at least one rack group with GPUs.")


def _first_gpu(site: Site) -> Accelerator:
    return site.find("accelerators", site.find("servers", first_gpu_racks(site).server).accelerator)


def gpu_cap_share(site: Site) -> float:
    """Return the share of their TDP at which the site file caps all its GPUs; 1 without a cap."""
    return site.scheduler.gpu_cap_w / _first_gpu(site).tdp_w if site.scheduler.gpu_cap_w else 1.0
