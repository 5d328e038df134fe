"""The placer: it books each job on the site and start that score best, and sends it when that time comes.

Bookings take up capacity. They are reviewed every hour, and a job that can wait no longer goes to the best site that
has room. `scoring` says what a start is worth.
"""

import math

import numpy as np

from racktwin.envs.multisite.state import PlacedJob
from racktwin.envs.multisite.v0.scoring import (
    DELAY_PRICE,
    OVERBOOKING,
    STARTS,
    hour_start_s,
    moving_g,
    score_now,
    score_rates,
    set_curves,
)
from racktwin.envs.multisite.v0.state import Booking, PlacerState
from racktwin.jit import by_reference, inlined, jit_entry, kernel
from racktwin.jit.records import Array
from racktwin.twin.engine.jobs.arrivals import last_unfinished
from racktwin.twin.engine.jobs.occupancy import shape
from racktwin.twin.physics.jobs import expected_left_s

REVIEWED_GPU_S = 8 * 3600.0
"""A smaller job keeps its booking until it is due, and is never paused."""
LEAD_S = 600.0
"""A job is sent this long before its latest start, so that a sleeping server can wake for it."""
_PAUSE_GAIN = 0.02
"""A job is paused only if that improves its score by this share."""


@inlined
def _book(state: PlacerState, w: int, booking: Booking, sign: float) -> None:
    if booking.site >= 0:
        clock = state.clock[w]
        start_h = (max(booking.start_s, clock.now_s) - hour_start_s(clock)) / 3600.0
        end_h, gpus = start_h + booking.expected_s / state.places[booking.site].speed / 3600.0, sign * booking.gpus
        booked, whole = state.booked[w, booking.site], min(int(end_h), STARTS)
        for h in range(np.uint64(start_h), np.uint64(whole)):
            booked[h] += gpus
        if whole < STARTS:
            booked[whole] += gpus * (end_h - whole)


@inlined
def _find_room(state: PlacerState, w: int, s: int, milli_gpus: int, take: bool) -> bool:
    """Say whether a job could start on a site now, and with `take` mark its GPUs as used, fullest servers first."""
    if state.load[w, s].accepts <= 0:
        return False
    for p in range(state.places[s].pools):
        room = state.room[w, s, p]
        servers, each = shape(room, milli_gpus)
        found = 0
        for row in range(each, room.gpus + 1):
            found += room.count[row]
        if found >= servers and servers <= room.servers:
            for row in range(each, room.gpus + 1 if take else each):
                taken = min(room.count[row], servers)
                room.count[row] -= taken
                room.count[row - each] += taken
                servers -= taken
            return True
    return False


@inlined
def _may_run(state: PlacerState, w: int, s: int, job: PlacedJob) -> bool:
    fits = False
    for p in range(state.places[s].pools):
        fits = fits or shape(state.room[w, s, p], job.milli_gpus)[0] <= state.room[w, s, p].servers
    return fits and (job.allowed >> s) & 1 != 0


@inlined
def _arrival_s(state: PlacerState, booking: Booking, s: int) -> float:
    """Return when a job's data can be at a site."""
    return booking.ready_s + (state.jobs[booking.job].data_gb / state.rules[0].gb_per_s if s != booking.origin else 0.0)


@kernel
def _plan(state: PlacerState, w: int, booking: Booking) -> float:
    """Set a job's site and start to the best that has room for all of its run, and return their score."""
    clock, job, one = state.clock[w], state.jobs[booking.job], np.uint64(1)
    hour_s, best, best_site, best_h = hour_start_s(clock), math.inf, -1, 0
    now_h, last = (clock.now_s - hour_s) / 3600.0, min(int((booking.latest_s - hour_s) / 3600.0), STARTS - 1)
    for s in range(len(state.places)):
        if not _may_run(state, w, s, job):
            continue
        most = max(state.places[s].gpus * (1.0 + state.action[w, s, OVERBOOKING]) - job.gpus, 0.0) + 1e-6
        (hours, of_carbon, of_price, fixed), carbon, price = (
            score_rates(state, w, booking, s),
            state.carbon[w, s],
            state.price[w, s],
        )
        ready_s, booked, delay_price = (
            _arrival_s(state, booking, s),
            state.booked[w, s],
            state.action[w, s, DELAY_PRICE],
        )
        first, whole, clear = math.ceil(max(ready_s - hour_s, 1.0) / 3600.0), np.uint64(hours), 1e9
        part = hours - whole
        for h in range(min(last + int(hours) + 1, STARTS - 1), 0, -1):
            at = np.uint64(h)
            clear = clear + 1.0 if booked[at] <= most else 0.0
            if first <= h <= last and clear >= hours:
                end = at + whole
                score = of_carbon * (carbon[end] + part * (carbon[end + one] - carbon[end]) - carbon[at])
                score += of_price * (price[end] + part * (price[end + one] - price[end]) - price[at])
                score += fixed + delay_price * (h - now_h)
                if score <= best:
                    best, best_site, best_h = score, s, h
        if booked[0] <= most and clear + 1.0 >= hours and ready_s <= clock.now_s:
            score = score_now(state, w, booking, s, now_h)
            if score <= best and _find_room(state, w, s, job.milli_gpus, False):
                best, best_site, best_h = score, s, 0
    booking.site, booking.start_s = best_site, max(hour_s + 3600.0 * best_h, clock.now_s)
    return best


@kernel
def _plan_now(state: PlacerState, w: int, booking: Booking, must: bool) -> None:
    """Choose the best site that has room now, whatever is booked. If there is none and it `must` go, the emptiest."""
    clock, job = state.clock[w], state.jobs[booking.job]
    now_h, best, booking.site, booking.start_s = (clock.now_s - hour_start_s(clock)) / 3600.0, math.inf, -1, clock.now_s
    homeless = True
    for s in range(len(state.places)):
        if not _may_run(state, w, s, job):
            continue
        homeless, load = False, state.load[w, s]
        if _arrival_s(state, booking, s) > clock.now_s or load.accepts <= 0:
            continue
        score = math.inf
        if _find_room(state, w, s, job.milli_gpus, False):
            score = score_now(state, w, booking, s, now_h)
        elif must:
            score = 1e9 * (1.0 + (load.busy_gpus + 2.0 * load.queued_gpus) / state.places[s].gpus)
        if score < best:
            best, booking.site = score, s
    if homeless:
        booking.job = -1


@kernel
def _send(state: PlacerState, w: int, booking: Booking) -> None:
    s, clock, job = booking.site, state.clock[w], state.jobs[booking.job]
    load = state.load[w, s]
    if _find_room(state, w, s, job.milli_gpus, True):
        load.busy_gpus += job.gpus
    else:
        load.queued_gpus += job.gpus
    posted = state.outbox[s, w, load.posted]
    posted.job, posted.work_s, posted.restarts, posted.pause = (
        booking.job,
        booking.work_s / state.places[s].speed,
        booking.restarts,
        -1,
    )
    load.posted, load.accepts = load.posted + 1, load.accepts - 1
    if s != booking.origin:
        clock.moved_kwh += job.data_gb * state.rules[0].kwh_per_gb
        clock.moved_kg += moving_g(state, w, booking, s) / 1000.0
    booking.job = -1


@kernel
def _decide(state: PlacerState, w: int, booking: Booking) -> None:
    """Book a job that has no booking, and send it if its time is now. One that has gone is left with `job` -1."""
    clock, booking.site = state.clock[w], -1
    must = clock.now_s + state.rules[0].tick_s > booking.latest_s
    if not must:
        _plan(state, w, booking)
    if booking.site < 0:
        _plan_now(state, w, booking, must)
    if booking.job < 0:
        clock.too_big += 1.0
        return
    _book(state, w, booking, 1.0)
    if booking.site >= 0 and booking.start_s <= clock.now_s:
        _send(state, w, booking)
    else:
        clock.forced_s = min(clock.forced_s, booking.latest_s)


@inlined
def _take(state: PlacerState, w: int, j: int, done_s: float) -> None:
    """Take in a job of the trace; one with work behind it was running when the episode began."""
    clock, job = state.clock[w], state.jobs[j]
    booking = state.waiting[w, clock.waiting]
    booking.job, booking.gpus, booking.origin, booking.restarts, booking.work_s = (
        j,
        job.gpus,
        job.home,
        0,
        job.work_s - done_s,
    )
    booking.expected_s, booking.ready_s = (
        expected_left_s(job.expected_s, job.limit_s, done_s),
        job.submit_s if done_s == 0.0 else -math.inf,
    )
    booking.latest_s = min(job.latest_s, clock.stop_s + state.rules[0].wait_s) - LEAD_S if done_s == 0.0 else -math.inf
    clock.submitted += 1.0
    _decide(state, w, booking)
    clock.waiting += booking.job >= 0


@inlined
def _consider_pausing(state: PlacerState, w: int) -> None:
    clock = state.clock[w]
    now_h = (clock.now_s - hour_start_s(clock)) / 3600.0
    for at in range(clock.movable):
        booking = state.movable[w, at]
        s, left_s = booking.origin, booking.expected_s
        if clock.waiting == state.waiting.shape[1] or state.load[w, s].accepts <= 1:
            continue
        staying = score_now(state, w, booking, s, now_h)
        _book(state, w, booking, -1.0)
        booking.expected_s += state.places[s].restart_s
        score = _plan(state, w, booking)
        restart_g = (
            state.places[s].restart_s
            / left_s
            * state.carbon[w, s, 1]
            * (state.places[s].gpu_kw + state.places[s].range_kw)
        )
        stays = booking.site == s and booking.start_s <= clock.now_s
        if stays or score + restart_g >= staying - _PAUSE_GAIN * abs(staying):
            booking.site, booking.start_s, booking.expected_s = s, clock.now_s, left_s
            _book(state, w, booking, 1.0)
            continue
        load = state.load[w, s]
        state.outbox[s, w, load.posted].pause = booking.run
        load.posted, load.accepts, clock.pauses = load.posted + 1, load.accepts - 1, clock.pauses + 1.0
        _book(state, w, booking, 1.0)
        if booking.start_s <= clock.now_s:
            _send(state, w, booking)
        else:
            state.waiting[w, clock.waiting] = booking
            clock.waiting += 1
            clock.forced_s = min(clock.forced_s, booking.latest_s)


@inlined
def _review(state: PlacerState, w: int, all_of_them: bool) -> None:
    """Decide anew on the jobs that must go and, with `all_of_them`, on those that are due, large or not booked."""
    clock, kept = state.clock[w], 0
    clock.forced_s = math.inf
    for at in range(clock.waiting):
        booking = state.waiting[w, at]
        open_now = (
            booking.site < 0 or booking.start_s <= clock.now_s or booking.gpus * booking.expected_s >= REVIEWED_GPU_S
        )
        if (all_of_them and open_now) or clock.now_s + state.rules[0].tick_s > booking.latest_s:
            _book(state, w, booking, -1.0)
            _decide(state, w, booking)
        if booking.job >= 0:
            clock.forced_s = min(clock.forced_s, booking.latest_s)
            if kept < at:
                state.waiting[w, kept] = booking
            kept += 1
    clock.waiting = kept


@inlined
def _count_bookings(state: PlacerState, w: int) -> None:
    for s in range(len(state.places)):
        for h in range(STARTS):
            state.booked[w, s, h] = state.running[w, s, h]
    for at in range(state.clock[w].waiting):
        _book(state, w, state.waiting[w, at], 1.0)


@jit_entry
def place(state: PlacerState, worlds: Array, review: bool, carry_in: bool) -> None:
    """Do one tick's placing in these worlds, and move their clocks on. The first tick carries in the jobs that run."""
    state = by_reference(state)
    for w in worlds:
        clock = state.clock[w]
        if review:
            _count_bookings(state, w)
            set_curves(state, w)
        if review or clock.now_s + state.rules[0].tick_s > clock.forced_s:
            _review(state, w, review)
        if review and state.rules[0].pausing:
            _consider_pausing(state, w)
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
            _take(state, w, j, done_s)
        clock.waited_h += clock.waiting * state.rules[0].tick_s / 3600.0
        clock.now_s += state.rules[0].tick_s
