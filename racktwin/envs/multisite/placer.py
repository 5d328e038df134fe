"""The placer: it books each job on the site and start that score best, and sends it when that time comes.

A candidate's score is grams for each GPU-hour of the job: its forecast carbon, plus the prices that the action puts on
GPUs and on waiting. Bookings take up capacity. They are reviewed every hour, and a job that can wait no longer goes
to the best site that has room. Everything is in one file, since the compiled code is cached by file.
"""

import math
from typing import Any

import numpy as np

from racktwin.jit import by_reference, formula, inlined, jit_entry, kernel
from racktwin.jit.records import Record
from racktwin.twin.engine.codes import MAX_GPUS
from racktwin.twin.engine.jobs.allocation import shape

STARTS = 25
"""Hours in which a job can be booked, this one included."""
CURVE_H = 96 + STARTS + 1
"""Curves run on past the forecast, repeating its last day. A job is judged by at most its first 96 hours."""
PRICE_EDGES_H = (*range(0, 49, 3), 72, 96)
CARBON_WEIGHT, DELAY_PRICE, OVERBOOKING, SCARCITY, SCARCE_BELOW, CROWDING, PRICE, FIRST_PRICE = range(8)
REVIEWED_GPU_S = 8 * 3600.0
"""A smaller job keeps its booking until it is due, and is never paused."""
_LEAD_S = 600.0
"""A job is sent this long before its latest start, so that a sleeping server can wake for it."""
_AWAY, _PAUSE_GAIN = 1e-6, 0.02
TYPICAL_DEMAND, USUAL_H = 0.68, 72


@inlined
def _area(sums: Record, hours: float) -> float:
    """Return an hourly curve's area up to a time, from its running sums."""
    at = np.uint64(hours)
    return sums[at] + (hours - at) * (sums[at + np.uint64(1)] - sums[at])


@formula
def gpu_hour_price(
    action: Record, block: Any, grams: Any, mean: float, spread: float, taken: Any, job_kw: float
) -> Any:
    """Return the grams that an action charges for a GPU-hour, which are more where it is clean or crowded."""
    cleaner = action[SCARCITY] * np.maximum(mean + action[SCARCE_BELOW] * spread - grams, 0.0)
    return action[PRICE] + action[FIRST_PRICE + block] + action[CROWDING] * taken * taken + cleaner * job_kw


@kernel
def _set_curves(d: Record, w: int) -> None:
    """Sum up each site's forecast carbon, and the price of a GPU-hour there."""
    sites, forecast = len(d.places), d.forecast[min(max(int(d.clock[w].now_s / 3600.0 + 1e-9), 0), len(d.forecast) - 1)]
    block, mean, square, count = 0, 0.0, 0.0, sites * USUAL_H
    for s in range(sites):
        for h in range(USUAL_H):
            mean, square = mean + forecast[s, h] / count, square + float(forecast[s, h]) ** 2 / count
    spread = math.sqrt(max(square - mean * mean, 0.0))
    for h in range(forecast.shape[1]):
        block += h >= PRICE_EDGES_H[block + 1]
        for s in range(sites):
            place, grams = d.places[s], forecast[s, h]
            taken, job_kw = (
                d.booked[w, s, min(h, STARTS - 1)] / place.gpus,
                place.gpu_kw + TYPICAL_DEMAND * place.range_kw,
            )
            price = gpu_hour_price(d.action[w, s], block, grams, mean, spread, taken, job_kw)
            d.carbon[w, s, h + 1] = d.carbon[w, s, h] + grams
            d.price[w, s, h + 1] = d.price[w, s, h] + price
    for sums in (d.carbon[w], d.price[w]):
        for s in range(sites):
            for h in range(forecast.shape[1] + 1, sums.shape[1]):
                sums[s, h] = sums[s, h - 1] + sums[s, h - 24] - sums[s, h - 25]


@inlined
def _hour_s(clock: Record) -> float:
    return math.floor(clock.now_s / 3600.0 + 1e-9) * 3600.0


@inlined
def _book(d: Record, w: int, wait: Record, sign: float) -> None:
    if wait.site >= 0:
        clock = d.clock[w]
        start_h = (max(wait.start_s, clock.now_s) - _hour_s(clock)) / 3600.0
        end_h, gpus = start_h + wait.expected_s / d.places[wait.site].speed / 3600.0, sign * wait.gpus
        booked, whole = d.booked[w, wait.site], min(int(end_h), STARTS)
        for h in range(np.uint64(start_h), np.uint64(whole)):
            booked[h] += gpus
        if whole < STARTS:
            booked[whole] += gpus * (end_h - whole)


@inlined
def _find_room(d: Record, w: int, s: int, milli_gpus: int, take: bool) -> bool:
    """Say whether a job could start on a site now, and with `take` mark its GPUs as used, fullest servers first."""
    if d.load[w, s].accepts <= 0:
        return False
    for p in range(d.places[s].pools):
        room = d.room[w, s, p]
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
def _may_run(d: Record, w: int, s: int, job: Record) -> bool:
    fits = False
    for p in range(d.places[s].pools):
        fits = fits or shape(d.room[w, s, p], job.milli_gpus)[0] <= d.room[w, s, p].servers
    return fits and (job.allowed >> s) & 1 != 0


@inlined
def _arrival_s(d: Record, wait: Record, s: int) -> float:
    """Return when a job's data can be at a site."""
    return wait.ready_s + (d.jobs[wait.job].data_gb / d.terms[0].gb_per_s if s != wait.origin else 0.0)


@inlined
def _moving_g(d: Record, w: int, wait: Record, s: int) -> float:
    kwh = d.jobs[wait.job].data_gb * d.terms[0].kwh_per_gb if s != wait.origin else 0.0
    return kwh * 0.5 * (d.carbon[w, s, 1] + d.carbon[w, wait.origin, 1])


@inlined
def _rates(d: Record, w: int, wait: Record, s: int) -> tuple[float, float, float, float]:
    """Return the hours by which a job is judged on a site, the weights of carbon and price, and what is fixed."""
    job, place, weight = d.jobs[wait.job], d.places[s], d.action[w, s, CARBON_WEIGHT]
    hours = min(wait.expected_s / place.speed / 3600.0, CURVE_H - STARTS - 1)
    per_gpu_h = 1.0 / (hours * place.speed)
    fixed = (
        weight * _moving_g(d, w, wait, s) * 3600.0 / (job.gpus * wait.expected_s) + _AWAY if s != wait.origin else 0.0
    )
    return hours, weight * (place.gpu_kw + job.demand * place.range_kw) * per_gpu_h, per_gpu_h, fixed


@inlined
def _score_now(d: Record, w: int, wait: Record, s: int, now_h: float) -> float:
    (hours, of_carbon, of_price, fixed), carbon, price = _rates(d, w, wait, s), d.carbon[w, s], d.price[w, s]
    grams = of_carbon * (_area(carbon, now_h + hours) - _area(carbon, now_h))
    return grams + of_price * (_area(price, now_h + hours) - _area(price, now_h)) + fixed


@kernel
def _plan(d: Record, w: int, wait: Record) -> float:
    """Set a job's site and start to the best that has room for all of its run, and return their score."""
    clock, job, one = d.clock[w], d.jobs[wait.job], np.uint64(1)
    hour_s, best, best_site, best_h = _hour_s(clock), math.inf, -1, 0
    now_h, last = (clock.now_s - hour_s) / 3600.0, min(int((wait.latest_s - hour_s) / 3600.0), STARTS - 1)
    for s in range(len(d.places)):
        if not _may_run(d, w, s, job):
            continue
        most = max(d.places[s].gpus * (1.0 + d.action[w, s, OVERBOOKING]) - job.gpus, 0.0) + 1e-6
        (hours, of_carbon, of_price, fixed), carbon, price = _rates(d, w, wait, s), d.carbon[w, s], d.price[w, s]
        ready_s, booked, delay_price = _arrival_s(d, wait, s), d.booked[w, s], d.action[w, s, DELAY_PRICE]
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
            score = _score_now(d, w, wait, s, now_h)
            if score <= best and _find_room(d, w, s, job.milli_gpus, False):
                best, best_site, best_h = score, s, 0
    wait.site, wait.start_s = best_site, max(hour_s + 3600.0 * best_h, clock.now_s)
    return best


@kernel
def _plan_now(d: Record, w: int, wait: Record, must: bool) -> None:
    """Choose the best site that has room now, whatever is booked. If there is none and it `must` go, the emptiest."""
    clock, job = d.clock[w], d.jobs[wait.job]
    now_h, best, wait.site, wait.start_s = (clock.now_s - _hour_s(clock)) / 3600.0, math.inf, -1, clock.now_s
    homeless = True
    for s in range(len(d.places)):
        if not _may_run(d, w, s, job):
            continue
        homeless, load = False, d.load[w, s]
        if _arrival_s(d, wait, s) > clock.now_s or load.accepts <= 0:
            continue
        score = math.inf
        if _find_room(d, w, s, job.milli_gpus, False):
            score = _score_now(d, w, wait, s, now_h)
        elif must:
            score = 1e9 * (1.0 + (load.busy_gpus + 2.0 * load.queued_gpus) / d.places[s].gpus)
        if score < best:
            best, wait.site = score, s
    if homeless:
        wait.job = -1


@kernel
def _send(d: Record, w: int, wait: Record) -> None:
    s, clock, job = wait.site, d.clock[w], d.jobs[wait.job]
    load = d.load[w, s]
    if _find_room(d, w, s, job.milli_gpus, True):
        load.busy_gpus += job.gpus
    else:
        load.queued_gpus += job.gpus
    posted = d.outbox[s, w, load.posted]
    posted.job, posted.work_s, posted.restarts, posted.pause = (
        wait.job,
        wait.work_s / d.places[s].speed,
        wait.restarts,
        -1,
    )
    load.posted, load.accepts = load.posted + 1, load.accepts - 1
    if s != wait.origin:
        clock.moved_kwh += job.data_gb * d.terms[0].kwh_per_gb
        clock.moved_kg += _moving_g(d, w, wait, s) / 1000.0
    wait.job = -1


@kernel
def _decide(d: Record, w: int, wait: Record) -> None:
    """Book a job that has no booking, and send it if its time is now. One that has gone is left with `job` -1."""
    clock, wait.site = d.clock[w], -1
    must = clock.now_s + d.terms[0].tick_s > wait.latest_s
    if not must:
        _plan(d, w, wait)
    if wait.site < 0:
        _plan_now(d, w, wait, must)
    if wait.job < 0:
        clock.too_big += 1.0
        return
    _book(d, w, wait, 1.0)
    if wait.site >= 0 and wait.start_s <= clock.now_s:
        _send(d, w, wait)
    else:
        clock.forced_s = min(clock.forced_s, wait.latest_s)


@inlined
def _take(d: Record, w: int, j: int, done_s: float) -> None:
    """Take in a job of the trace; one with work behind it was running when the episode began."""
    clock, job = d.clock[w], d.jobs[j]
    wait = d.waiting[w, clock.waiting]
    wait.job, wait.gpus, wait.origin, wait.restarts, wait.work_s = j, job.gpus, job.home, 0, job.work_s - done_s
    wait.expected_s, wait.ready_s = expected_left_s(job, done_s), job.submit_s if done_s == 0.0 else -math.inf
    wait.latest_s = min(job.latest_s, clock.stop_s + d.terms[0].wait_s) - _LEAD_S if done_s == 0.0 else -math.inf
    clock.submitted += 1.0
    _decide(d, w, wait)
    clock.waiting += wait.job >= 0


@inlined
def expected_left_s(job: Record, done_s: float) -> float:
    """Return the work that a job is thought to have left. One that outlives its guess gets half way to its limit."""
    return max(job.expected_s - done_s, 0.5 * (job.limit_s - done_s), 60.0)


@inlined
def _consider_pausing(d: Record, w: int) -> None:
    clock = d.clock[w]
    now_h = (clock.now_s - _hour_s(clock)) / 3600.0
    for at in range(clock.movable):
        wait = d.movable[w, at]
        s, left_s = wait.origin, wait.expected_s
        if clock.waiting == d.waiting.shape[1] or d.load[w, s].accepts <= 1:
            continue
        staying = _score_now(d, w, wait, s, now_h)
        _book(d, w, wait, -1.0)
        wait.expected_s += d.places[s].restart_s
        score = _plan(d, w, wait)
        restart_g = d.places[s].restart_s / left_s * d.carbon[w, s, 1] * (d.places[s].gpu_kw + d.places[s].range_kw)
        stays = wait.site == s and wait.start_s <= clock.now_s
        if stays or score + restart_g >= staying - _PAUSE_GAIN * abs(staying):
            wait.site, wait.start_s, wait.expected_s = s, clock.now_s, left_s
            _book(d, w, wait, 1.0)
            continue
        load = d.load[w, s]
        d.outbox[s, w, load.posted].pause = wait.run
        load.posted, load.accepts, clock.pauses = load.posted + 1, load.accepts - 1, clock.pauses + 1.0
        _book(d, w, wait, 1.0)
        if wait.start_s <= clock.now_s:
            _send(d, w, wait)
        else:
            d.waiting[w, clock.waiting] = wait
            clock.waiting += 1
            clock.forced_s = min(clock.forced_s, wait.latest_s)


@inlined
def _review(d: Record, w: int, all_of_them: bool) -> None:
    """Decide anew on the jobs that must go and, with `all_of_them`, on those that are due, large or not booked."""
    clock, kept = d.clock[w], 0
    clock.forced_s = math.inf
    for at in range(clock.waiting):
        wait = d.waiting[w, at]
        open_now = wait.site < 0 or wait.start_s <= clock.now_s or wait.gpus * wait.expected_s >= REVIEWED_GPU_S
        if (all_of_them and open_now) or clock.now_s + d.terms[0].tick_s > wait.latest_s:
            _book(d, w, wait, -1.0)
            _decide(d, w, wait)
        if wait.job >= 0:
            clock.forced_s = min(clock.forced_s, wait.latest_s)
            if kept < at:
                d.waiting[w, kept] = wait
            kept += 1
    clock.waiting = kept


@inlined
def _count_bookings(d: Record, w: int) -> None:
    for s in range(len(d.places)):
        for h in range(STARTS):
            d.booked[w, s, h] = d.running[w, s, h]
    for at in range(d.clock[w].waiting):
        _book(d, w, d.waiting[w, at], 1.0)


@jit_entry
def place(d: Record, worlds: Record, review: bool, carry_in: bool) -> None:
    """Do one tick's placing in these worlds, and move their clocks on. The first tick carries in the jobs that run."""
    d = by_reference(d)
    for w in worlds:
        clock = d.clock[w]
        if review:
            _count_bookings(d, w)
            _set_curves(d, w)
        if review or clock.now_s + d.terms[0].tick_s > clock.forced_s:
            _review(d, w, review)
        if review and d.terms[0].pausing:
            _consider_pausing(d, w)
        earlier = clock.next_job - 1 if carry_in else -1
        while clock.waiting < d.waiting.shape[1]:
            j, done_s = clock.next_job, 0.0
            if earlier >= 0:
                j, done_s = earlier, clock.now_s - d.jobs[earlier].submit_s
                earlier = j - 1 if done_s < d.jobs[j].work_s else d.jobs[j].earlier_longer
                if done_s >= d.jobs[j].work_s:
                    continue
            elif j < len(d.jobs) and d.jobs[j].submit_s <= clock.now_s and d.jobs[j].submit_s < clock.stop_s:
                clock.next_job += 1
            else:
                break
            _take(d, w, j, done_s)
        clock.waited_h += clock.waiting * d.terms[0].tick_s / 3600.0
        clock.now_s += d.terms[0].tick_s


@inlined
def _expect_runs(d: Record, w: int, s: int, site: Record, runs: Record) -> None:
    """Note the GPUs that a site's jobs are expected to hold in each hour, and which of them could pause."""
    clock, speed, running = d.clock[w], d.places[s].speed, d.running[w, s]
    now_h, lasting = (clock.now_s - _hour_s(clock)) / 3600.0, site.serving_gpus + site.queued_gpus
    for h in range(len(running)):
        running[h] = 0.0
    for r in range(site.runs_used):
        run = runs[r]
        if run.job < 0:
            continue
        job = d.jobs[run.job]
        left_s = speed * min(
            run.work_s, max(run.left_s - (site.now_s - run.since_s) * run.speed * run.throttle, 0.0) * run.efficiency
        )
        done_s = job.work_s - left_s
        expected_s = expected_left_s(job, done_s)
        # What ends in an hour is noted there, and summed backwards below.
        running[min(int(now_h + expected_s / speed / 3600.0), len(running) - 1)] += job.gpus
        latest_s = (
            min(job.latest_s + done_s / speed, clock.stop_s + d.terms[0].wait_s) - _LEAD_S - d.places[s].restart_s
        )
        worth_it = d.terms[0].pausing and job.flexible and job.gpus * expected_s >= REVIEWED_GPU_S
        if worth_it and latest_s > clock.now_s + 3600.0 and clock.movable < d.movable.shape[1]:
            wait = d.movable[w, clock.movable]
            wait.job, wait.site, wait.origin, wait.restarts, wait.run = run.job, s, s, 1, r
            wait.gpus, wait.work_s, wait.expected_s, wait.latest_s = job.gpus, left_s, expected_s, latest_s
            wait.ready_s = wait.start_s = clock.now_s
            clock.movable += 1
    for h in range(len(running) - 1, -1, -1):
        lasting += running[h]
        running[h] = lasting


@jit_entry
def survey(d: Record, worlds: Record, s: int, sites: Record, pools: Record, runs: Record, review: bool) -> None:
    """Read a site's free GPUs and, before a review, what its running jobs lead one to expect."""
    d = by_reference(d)
    for w in worlds:
        site, load = sites[w], d.load[w, s]
        load.busy_gpus, load.queued_gpus, load.posted = site.held_gpus + site.serving_gpus, site.queued_gpus, 0
        load.accepts = min(d.outbox.shape[2], site.queue_window - site.queue_length)
        owed_gpus = site.queued_gpus
        for p in range(pools.shape[1]):
            pool, room = pools[w, p], d.room[w, s, p]
            room.gpus, room.servers = pool.gpus, pool.batch_servers
            for row in range(1, MAX_GPUS + 1):
                room.count[row] = pool.count[row]
            room.count[pool.gpus] += pool.asleep + pool.waking
            # What waits in the site's own queue has the first claim.
            for row in range(pool.gpus, 0, -1):
                claimed = min(room.count[row], max(math.ceil(owed_gpus / row - 1e-9), 0))
                room.count[row] -= claimed
                owed_gpus -= claimed * row
        if review:
            d.clock[w].movable *= s > 0
            _expect_runs(d, w, s, site, runs[w])


@jit_entry
def deliver(d: Record, worlds: Record, s: int, sites: Record, inboxes: Record) -> None:
    """Move what was posted to a site into its twin."""
    for w in worlds:
        sites[w].inbox_length = d.load[w, s].posted
        for at in range(d.load[w, s].posted):
            inboxes[w, at] = d.outbox[s, w, at]
