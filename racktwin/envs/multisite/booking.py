"""The placer of `Placement-v1` and `simulate`. It does with a trace's jobs what a client of the service does.

It books each job as it arrives, has the large ones reviewed every step, and sends each when its time comes. A job that
has no room in its time is booked for the earliest start that has. `choice` makes every decision.
"""

import math

from racktwin.envs.multisite.booking_state import Booking, BookingState
from racktwin.envs.multisite.choice import BY_POLICY, WORTH_MOVING, choose, earliest, review
from racktwin.envs.multisite.prices import TYPICAL_DEMAND, book, catch_up, set_prices
from racktwin.envs.multisite.schedule import ALWAYS, NEVER, Option, Schedule
from racktwin.jit import by_reference, inlined, jit_entry, kernel
from racktwin.jit.records import Array
from racktwin.twin.codes import FINETUNE
from racktwin.twin.engine.jobs.arrivals import last_unfinished
from racktwin.twin.physics.chip import capped_speed
from racktwin.twin.physics.jobs import expected_left_s

REVIEWED_GPU_S = 24 * 3600.0
"""A smaller job keeps its booking, and is never paused."""
LEAD_S = 600.0
"""A job is sent this long before its latest start, so that a sleeping server can wake for it."""
_PAUSE_GAIN = 0.02
"""A job is paused only if that improves its score by this share."""


@inlined
def under_cap(state: BookingState, w: int, s: int, demand: float, kind: int) -> tuple[float, float]:
    """Return a job's speed under a site's present cap, and the kW that each of its GPUs adds to the IT."""
    place, load = state.places[s], state.load[w, s]
    demand_w = place.idle_w + 1000.0 * demand * place.range_kw
    cap_w = load.caps[kind] * (place.idle_w + 1000.0 * place.range_kw)
    speed = capped_speed(cap_w, demand_w, place.cap_stall_w, place.cap_exponent)
    return speed, load.gpu_kw + (min(demand_w, cap_w) - place.idle_w) / 1000.0


@inlined
def longest_s(schedule: Schedule) -> float:
    """Return the longest reservation. A job that outlives it is given more, as one that passes its limit is."""
    return 3600.0 * (schedule.whole.shape[2] // 2)


@inlined
def _moving_g(state: BookingState, schedule: Schedule, w: int, booking: Booking, s: int) -> float:
    kwh = state.jobs[booking.job].data_gb * state.rules[0].kwh_per_gb if s != booking.origin else 0.0
    return kwh * 0.5 * (schedule.carbon[w, s, 1] + schedule.carbon[w, booking.origin, 1])


@kernel
def _describe(state: BookingState, schedule: Schedule, w: int, booking: Booking, s: int, option: Option) -> None:
    """Fill in how a job would run on a site."""
    job, place, now_s, tick_s = state.jobs[booking.job], state.places[s], state.clock[w].now_s, state.rules[0].tick_s
    speed, gpu_kw = under_cap(state, w, s, job.demand, job.kind)
    uncapped_s = max(booking.limit_s / place.speed, 1.0)
    arrival_s = booking.ready_s + (job.data_gb / state.rules[0].gb_per_s if s != booking.origin else 0.0)
    option.pool, option.milli_gpus = s, job.milli_gpus
    option.ready_s = now_s + tick_s * math.ceil(max(arrival_s - now_s, 0.0) / tick_s)
    option.latest_s = max(booking.latest_s - (uncapped_s / speed - uncapped_s), now_s)
    option.seconds = min(uncapped_s / speed + booking.restarts * place.restart_s, longest_s(schedule))
    option.done_s = booking.restarts * max(job.limit_s - booking.limit_s, 0.0) / place.speed
    option.gpu_h = job.gpus * max(booking.limit_s, 1.0) / 3600.0
    option.it_kw, option.moving = job.gpus * gpu_kw, _moving_g(state, schedule, w, booking, s)
    option.unadvised, option.offered = 1, ALWAYS


@kernel
def _list_options(state: BookingState, schedule: Schedule, w: int, booking: Booking) -> int:
    """Describe a job on each site that may run it, from its own on, and return how many those are."""
    job, sites, count = state.jobs[booking.job], len(state.places), 0
    for step in range(sites):
        s = booking.origin if step == 0 else step - (step <= booking.origin)
        if (job.allowed >> s) & 1 and job.gpus <= state.load[w, s].largest_gpus:
            _describe(state, schedule, w, booking, s, state.options[w, count])
            count += 1
    return count


@inlined
def _reserve(schedule: Schedule, w: int, booking: Booking, option: Option) -> None:
    reserved = booking.reserved
    reserved.pool, reserved.milli_gpus, reserved.certain = option.pool, option.milli_gpus, 0
    reserved.start_s, reserved.end_s = option.start_s, option.start_s + option.seconds
    book(schedule, w, reserved, 1)


@kernel
def _book_new(state: BookingState, schedule: Schedule, w: int, booking: Booking) -> None:
    """Book a job that has no reservation. One that is too big for every site is left with `job` -1."""
    options = state.options[w, : _list_options(state, schedule, w, booking)]
    if len(options) == 0:
        state.clock[w].too_big += 1.0
        booking.job = -1
        return
    catch_up(schedule, w)
    best = choose(schedule, w, schedule.carbon[w], options, state.clock[w].now_s, BY_POLICY, 0)
    if best < 0:
        best = earliest(schedule, w, options)
        if best < 0:
            return
        booking.latest_s = options[best].start_s
    _reserve(schedule, w, booking, options[best])


@kernel
def _better(state: BookingState, schedule: Schedule, w: int, booking: Booking, runs: int) -> int:
    """Release a job's reservation, and return the option that is better than keeping it, or -1."""
    count, now_s, reserved = _list_options(state, schedule, w, booking), state.clock[w].now_s, booking.reserved
    booked = state.options[w, count]
    _describe(state, schedule, w, booking, reserved.pool, booked)
    booked.unadvised, booked.offered, booked.ready_s = 0, NEVER, max(reserved.start_s, now_s)
    if runs:
        booked.seconds = max(booked.seconds - state.places[reserved.pool].restart_s, 1.0)
    # A large job would otherwise flee from its own crowding.
    book(schedule, w, reserved, -1)
    catch_up(schedule, w)
    gain = _PAUSE_GAIN if runs else WORTH_MOVING
    best = review(schedule, w, schedule.carbon[w], state.options[w, : count + 1], now_s, BY_POLICY, 0, gain)
    return best if best < count else -1


@kernel
def _send_if_due(state: BookingState, schedule: Schedule, w: int, booking: Booking) -> None:
    """Hand a job and its reservation to its site. One that has gone is left with `job` -1."""
    clock, reserved = state.clock[w], booking.reserved
    if booking.job < 0 or reserved.milli_gpus == 0:
        return
    s = reserved.pool
    load = state.load[w, s]
    if reserved.start_s > clock.now_s + 1e-6 or load.accepts <= 0:
        clock.forced_s = min(clock.forced_s, reserved.start_s)
        return
    posted = state.outbox[s, w, load.posted]
    posted.job, posted.work_s = booking.job, booking.work_s / state.places[s].speed
    posted.restarts, posted.pause = booking.restarts, -1
    state.pending[w, s, load.pending] = reserved
    load.posted, load.accepts, load.pending = load.posted + 1, load.accepts - 1, load.pending + 1
    if s != booking.origin:
        clock.moved_kwh += state.jobs[booking.job].data_gb * state.rules[0].kwh_per_gb
        clock.moved_kg += _moving_g(state, schedule, w, booking, s) / 1000.0
    booking.job = -1


@inlined
def _go_through(state: BookingState, schedule: Schedule, w: int, reviewing: bool) -> None:
    """Send the jobs that are due and, when `reviewing`, look for a better place for the large ones."""
    clock, kept = state.clock[w], 0
    clock.forced_s = math.inf
    for at in range(clock.waiting):
        booking = state.waiting[w, at]
        large = state.jobs[booking.job].gpus * booking.limit_s >= REVIEWED_GPU_S
        if reviewing and booking.reserved.milli_gpus == 0:
            _book_new(state, schedule, w, booking)
        elif reviewing and large and booking.reserved.start_s > clock.now_s:
            best = _better(state, schedule, w, booking, 0)
            if best >= 0:
                _reserve(schedule, w, booking, state.options[w, best])
            else:
                book(schedule, w, booking.reserved, 1)
        _send_if_due(state, schedule, w, booking)
        if booking.job >= 0:
            state.waiting[w, kept] = booking
            kept += 1
    clock.waiting = kept


@inlined
def _consider_pausing(state: BookingState, schedule: Schedule, w: int) -> None:
    clock = state.clock[w]
    for at in range(clock.movable):
        booking = state.movable[w, at]
        s = booking.origin
        load = state.load[w, s]
        if clock.waiting == state.waiting.shape[1] or load.accepts <= 1:
            continue
        best = _better(state, schedule, w, booking, 1)
        option = state.options[w, max(best, 0)]
        if best < 0 or (option.pool == s and option.start_s <= clock.now_s):
            book(schedule, w, booking.reserved, 1)
            continue
        state.runs[w, s, booking.run].reserved.milli_gpus = 0
        state.outbox[s, w, load.posted].pause = booking.run
        load.posted, load.accepts, clock.pauses = load.posted + 1, load.accepts - 1, clock.pauses + 1.0
        _reserve(schedule, w, booking, option)
        _send_if_due(state, schedule, w, booking)
        if booking.job >= 0:
            state.waiting[w, clock.waiting] = booking
            clock.waiting += 1


@kernel
def _take(state: BookingState, schedule: Schedule, w: int, j: int, done_s: float) -> None:
    """Take in a job of the trace; one with work behind it was running when the episode began."""
    clock, job = state.clock[w], state.jobs[j]
    booking = state.waiting[w, clock.waiting]
    booking.job, booking.origin, booking.restarts, booking.reserved.milli_gpus = j, job.home, 0, 0
    booking.work_s, booking.limit_s = job.work_s - done_s, job.limit_s - done_s
    booking.expected_s = expected_left_s(job.expected_s, job.limit_s, done_s)
    booking.ready_s = booking.latest_s = -math.inf
    if done_s == 0.0:
        booking.ready_s = job.submit_s
        booking.latest_s = min(job.latest_s, clock.stop_s + state.rules[0].wait_s) - LEAD_S
    clock.submitted += 1.0
    _book_new(state, schedule, w, booking)
    _send_if_due(state, schedule, w, booking)
    clock.waiting += booking.job >= 0


@inlined
def _read_forecast(state: BookingState, schedule: Schedule, w: int) -> None:
    hour = min(max(int(state.clock[w].now_s / 3600.0 + 1e-9), 0), len(state.forecast) - 1)
    for s in range(len(state.places)):
        grams, sums = state.forecast[hour, s], schedule.carbon[w, s]
        for h in range(len(sums) - 1):
            sums[h + 1] = sums[h] + (grams[h] if h < len(grams) else sums[h - 23] - sums[h - 24])
        schedule.sites[w, s].job_kw = under_cap(state, w, s, TYPICAL_DEMAND, FINETUNE)[1]


@jit_entry
def place(state: BookingState, schedule: Schedule, worlds: Array, reviewing: bool, carry_in: bool) -> None:
    """Do one tick's placing in these worlds, and move their clocks on. The first tick carries in the jobs that run."""
    state, schedule = by_reference(state), by_reference(schedule)
    for w in worlds:
        clock = state.clock[w]
        if reviewing:
            _read_forecast(state, schedule, w)
            set_prices(schedule, w)
        if reviewing or clock.now_s + 1e-6 >= clock.forced_s:
            _go_through(state, schedule, w, reviewing)
        if reviewing and state.rules[0].pausing:
            _consider_pausing(state, schedule, w)
        earlier = last_unfinished(state.jobs, clock.next_job, clock.now_s) if carry_in else -1
        while clock.waiting < state.waiting.shape[1]:
            j, done_s = clock.next_job, 0.0
            if earlier >= 0:
                j, done_s = earlier, clock.now_s - state.jobs[earlier].submit_s
                earlier = last_unfinished(state.jobs, j, clock.now_s)
            elif (
                j < len(state.jobs) and state.jobs[j].submit_s <= clock.now_s and state.jobs[j].submit_s < clock.stop_s
            ):
                clock.next_job += 1
            else:
                break
            _take(state, schedule, w, j, done_s)
        clock.waited_h += clock.waiting * state.rules[0].tick_s / 3600.0
        clock.now_s += state.rules[0].tick_s
