"""What a run records: the meter's readings, the ledgers of jobs and servers, and the event log."""

from math import nan
from typing import Any

from racktwin.jit.records import Field, Record, scratch, state


def _summed(unit: str, meaning: str) -> Any:
    return Field("sum", unit, meaning)


def _highest(unit: str, meaning: str) -> Any:
    return Field("maximum", unit, meaning)


def _at_end(unit: str, meaning: str) -> Any:
    return Field("level", unit, meaning)


class Meter(Record):
    """One step's readings: sums over the step, then maxima within it, then levels at its end.

    `twin.meter` views them as a row of floats, and needs the three kinds to stay together in that order.
    """

    seconds: float = _summed("s", "Length of the step")
    it_kwh: float = _summed("kWh", "Servers at the wall, network and storage")
    gpu_kwh: float = _summed("kWh", "Part of IT: GPUs")
    server_fan_kwh: float = _summed("kWh", "Part of IT: server fans")
    server_supply_kwh: float = _summed("kWh", "Part of IT: losses of the servers' power supplies")
    shared_it_kwh: float = _summed("kWh", "Part of IT: network and storage")
    idle_kwh: float = _summed("kWh", "Part of IT: GPUs and servers that have no job")
    base_kwh: float = _summed("kWh", "IT before fans, leakage, throttling and supply losses")
    chiller_kwh: float = _summed("kWh", "Chillers' compressors")
    tower_kwh: float = _summed("kWh", "Fans of towers and dry coolers")
    pump_kwh: float = _summed("kWh", "Pumps of the loops, towers and economisers")
    cdu_kwh: float = _summed("kWh", "The CDUs' pumps")
    crah_kwh: float = _summed("kWh", "CRAH fans")
    ups_loss_kwh: float = _summed("kWh", "Losses in UPS modules")
    distribution_loss_kwh: float = _summed("kWh", "Losses in transformers, switches, PDUs, wiring and charging")
    other_kwh: float = _summed("kWh", "Lighting, generator heaters and heat pumps")
    grid_kwh: float = _summed("kWh", "Drawn from the grid")
    generator_kwh: float = _summed("kWh", "Made by generators")
    battery_kwh: float = _summed("kWh", "Drawn from the UPS batteries; negative while they charge")
    solar_kwh: float = _summed("kWh", "Solar energy that was used or stored")
    curtailed_kwh: float = _summed("kWh", "Solar energy that was not")
    bess_kwh: float = _summed("kWh", "Drawn from the site's battery; negative while it charges")
    bess_loss_kwh: float = _summed("kWh", "Lost in charging and discharging that, which is no part of the facility")
    unserved_kwh: float = _summed("kWh", "The usual draw of servers that are off for lack of power or cooling")
    rejected_kwh: float = _summed("kWh", "Heat given to the outdoors")
    reused_kwh: float = _summed("kWh", "Heat delivered for reuse")
    free_cooling_kwh: float = _summed("kWh", "Heat removed by economisers")
    chilled_kwh: float = _summed("kWh", "Heat removed by chillers")
    water_l: float = _summed("L", "Make-up water")
    fuel_l: float = _summed("L", "Diesel")
    co2e_kg: float = _summed("kg", "Emissions of grid energy, when it is used, and of diesel")
    cost: float = _summed("money", "Grid energy at the given prices")
    demand_cost: float = _summed("money", "The demand charge")
    coincident_cost: float = _summed("money", "Charges for coincident peaks")
    wear_cost: float = _summed("money", "Wear of the site's battery")
    stored_cost: float = _summed("money", "What its charge has lost in worth, at the mean price")
    downtime_s: float = _summed("s", "Time with servers off for lack of power or cooling")
    overheat_c_h: float = _summed("K·h", "The hottest inlet above its limit, plus the hottest GPU had it not throttled")
    gpu_hours: float = _summed("GPU·h", "Held by jobs and inference")
    core_hours: float = _summed("core·h", "Held by jobs on CPU nodes")
    overlap_s: float = _summed("s", "Time in which jobs that started as recorded held more than there was")
    missing_gpu_h: float = _summed("GPU·h", "The part of `gpu_hours` for which they found no room")
    missing_core_h: float = _summed("core·h", "The same for `core_hours`")
    work_gpu_h: float = _summed("GPU·h", "Work done by jobs, at uncapped speed")
    throttled_gpu_h: float = _summed("GPU·h", "Work forgone through thermal throttling")
    congested_gpu_h: float = _summed("GPU·h", "Work forgone through waiting for the fabric")
    checkpoint_gpu_h: float = _summed("GPU·h", "Spent writing checkpoints")
    lost_gpu_h: float = _summed("GPU·h", "Work that has to be done again, and restarts")
    stalled_gpu_h: float = _summed("GPU·h", "Waited by jobs that a fault or a drain stopped")
    overheated_gpu_h: float = _summed("GPU·h", "Spent in thermal shutdown")
    served_gpu_h: float = _summed("GPU·h", "Inference or fixed load that was served")
    unserved_gpu_h: float = _summed("GPU·h", "Inference or fixed load that was not")
    delay_job_h: float = _summed("job·h", "Waiting and slowdown of all jobs")
    delay_gpu_h: float = _summed("GPU·h", "The same, times each job's GPUs")
    lost_job_h: float = _summed("job·h", "The time in `lost_gpu_h`, once for each job")
    clipped_s: float = _summed("s", "Time in which caps were lowered to hold the power limit")
    cap_cut_s: float = _summed("s", "That time, times the share by which they were lowered")
    completion_s: float = _summed("s", "Time from submit to end, of the jobs that finished")
    work_kwh: float = _summed("kWh", "What the jobs' work would have drawn uncapped")
    over_limit_kwh: float = _summed("kWh", "Grid energy above the power limit")
    late_co2e_kg: float = _summed("kg", "Emissions of the jobs that finished late")
    transfer_kwh: float = _summed("kWh", "Moving jobs' data between sites")
    transfer_co2e_kg: float = _summed("kg", "Emissions of that")
    jobs_submitted: float = _summed("count", "Jobs that reached the scheduler")
    jobs_finished: float = _summed("count", "Jobs that ended")
    jobs_late: float = _summed("count", "Jobs that ended after their deadline")
    jobs_too_big: float = _summed("count", "Jobs that no pool could ever hold")
    jobs_stopped: float = _summed("count", "Jobs stopped by a fault")
    jobs_preempted: float = _summed("count", "Jobs stopped for inference, a drain, the placer or a dispatcher")
    server_failures: float = _summed("count", "Random failures of servers")
    breaker_trips: float = _summed("count", "Racks' breakers and units of the power chain that tripped on overload")
    thermal_shutdowns: float = _summed("count", "Servers shut down by heat")

    peak_kw: float = _highest("kW", "The facility's power")
    transient_kw: float = _highest("kW", "The same for seconds, with starts and swings of jobs inside the step")
    transient_it_kw: float = _highest("kW", "Likewise for IT")
    lost_kw: float = _highest("kW", "The usual draw of servers that are off for lack of power or cooling")
    unpowered_kw: float = _highest("kW", "The usual draw of racks without power")
    max_missing_gpus: float = _highest("GPUs", "Held by jobs that started as recorded, beyond what there was")
    max_servers_down: float = _highest("servers", "Off for any reason but sleep")
    max_wait_s: float = _highest("s", "What a job that started had waited, over all its runs")
    max_gpu_c: float = _highest("°C", "The hottest GPU")
    max_inlet_c: float = _highest("°C", "The hottest server inlet")

    dry_bulb_c: float = _at_end("°C", "Outdoor air")
    wet_bulb_c: float = _at_end("°C", "Outdoor wet bulb")
    carbon_g_per_kwh: float = _at_end("g/kWh", "Carbon intensity of the grid")
    price_per_mwh: float = _at_end("money/MWh", "Price of grid energy")
    inlet_c: float = _at_end("°C", "Server inlets, as a mean over halls")
    chilled_water_c: float = _at_end("°C", "The cold loop's supply")
    facility_liquid_c: float = _at_end("°C", "The warm loop's supply")
    coolant_c: float = _at_end("°C", "The coolant's supply to cold plates, as a mean over halls")
    battery_share: float = _at_end("share", "State of charge of the emptier side's UPS battery")
    bess_share: float = _at_end("share", "State of charge of the site's battery")
    jobs_queued: float = _at_end("count", "Jobs in the queue")
    gpus_queued: float = _at_end("GPUs", "Wanted by those jobs")
    gpus_busy: float = _at_end("GPUs", "Held by jobs and inference")
    cores_busy: float = _at_end("cores", "Held by jobs on CPU nodes")
    servers_asleep: float = _at_end("servers", "Asleep")
    servers_down: float = _at_end("servers", "Off for any other reason")


class JobLedger(Record):
    """What one job has used. The ledger's last two rows are for idle hardware and for inference."""

    start_s: float = state("s", "Its first start", initial=nan)
    end_s: float = state("s", "Its end", initial=nan)
    gpu_hours: float = state("GPU·h", "Held in runs that have ended")
    core_hours: float = state("core·h", "The same on CPU nodes")
    server_kwh: float = state("kWh", "Its share of its servers' energy")
    overhead_kwh: float = state("kWh", "Its share of all else: cooling, losses, network and storage")
    co2e_kg: float = state("kg", "Its share of the emissions")
    cost: float = state("money", "Its share of the cost of energy")
    server_co2e_kg: float = state("kg", "The part of `co2e_kg` that goes with `server_kwh`")
    server_cost: float = state("money", "The same for `cost`")
    congested_s: float = state("s", "Time lost to the fabric. While it runs, add its present loss times the clock")
    status: int = state("code", "One of `JOB_STATES`")
    pool: int = state("index", "The pool of its last run", initial=-1)
    stops: int = state("count", "Times that it was stopped before its end")


class TeamLedger(Record):
    """How one team has been served."""

    jobs: int = state("count", "Its jobs that have finished")
    wait_s: float = state("s", "What those waited in all")


class ServerLedger(Record):
    """What one server has gone through."""

    kwh: float = state("kWh", "Energy at the wall")
    gpu_c_s: float = state("°C·s", "Its hottest GPU, integrated over time")
    max_gpu_c: float = state("°C", "The highest that this has been")
    inlet_c_s: float = state("°C·s", "Its inlet, integrated over time")
    max_inlet_c: float = state("°C", "The highest that this has been")


class EndedUsage(Record):
    """What a run that ended in this step had used on one server, kept until the step is charged."""

    job: int = scratch("index", "Its row in `World.trace`")
    server: int = scratch("index", "The server")
    joules: float = scratch("J", "Nominal GPU energy since the step began")


class LogEntry(Record):
    """An event."""

    time_s: float = state("s", "When it happened")
    what: int = state("code", "Its kind, such as UNIT_DOWN")
    subject: int = state("index", "The unit, side, server or job, or a count, by kind")
    value: float = state("by kind", "A figure that goes with it")
