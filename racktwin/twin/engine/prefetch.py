"""Fetching the next worlds' job records into the processor's cache while this one is solved.

A large batch does not fit in the cache, and a job's end is a chain of dependent reads: heap, run,
server. Each link is requested one world ahead of the next. None of this changes any result.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from racktwin.twin.compiling import inlined
from racktwin.twin.engine.codes import MAX_GPUS
from racktwin.twin.engine.occupancy import lowest_bit
from racktwin.twin.engine.state import World

_LINE = 64
_SOONEST = 7
"""The heap's first three levels hold most of the jobs that end in a step."""


@intrinsic
def _fetch(typing_context: Any, record: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        byte, word, start = cgutils.voidptr_t, ir.IntType(32), arguments[0]
        if isinstance(record, types.Array):
            start = context.make_array(record)(context, builder, start).data
        hint = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(ir.VoidType(), [byte, word, word, word]), "llvm.prefetch.p0"
        )
        builder.call(hint, [builder.gep(builder.bitcast(start, byte), [arguments[1]]), word(0), word(3), word(1)])

    return types.void(record, types.intp), generate


@inlined
def _fetch_lines(record: Any, lines: int) -> None:
    for line in range(lines):
        _fetch(record, line * _LINE)


@inlined
def prefetch_after(b: World, i: int, step_s: float) -> None:
    """Request what the four worlds after `i` are likely to read first."""
    if i + 4 >= len(b.site):
        return
    _fetch_lines(b.site[i + 4], 7)

    site = b.site[i + 3]
    _fetch_lines(b.due[i + 3, 0], 4)
    _fetch_lines(b.queue[i + 3, site.queue_head], 2)
    _fetch_lines(b.outside[min(max(int(site.now_s / site.cell_s), 0), len(b.outside) - 1)], 2)
    if site.next_job < len(b.trace):
        _fetch_lines(b.trace[site.next_job], 6)

    site = b.site[i + 2]
    if site.free_run >= 0:
        _fetch_lines(b.run[i + 2, site.free_run], 3)
    for at in range(min(site.due_length, _SOONEST)):
        if b.due[i + 2, at].time_s <= site.now_s + step_s:
            _fetch_lines(b.run[i + 2, b.due[i + 2, at].run], 3)

    _fetch_lines(b.index[i + 2], 3)

    site = b.site[i + 1]
    for row in range(1, MAX_GPUS + 1):
        # The fullest servers that have room are where packed placement starts jobs.
        for word in range(min(b.index.shape[2], 2)):
            if b.index[i + 1, row, word] != 0 and (row < 4 or row == MAX_GPUS):
                _fetch_lines(b.server[i + 1, 64 * word + lowest_bit(b.index[i + 1, row, word])], 4)
                break
    if site.top_serving >= 0:
        _fetch_lines(b.server[i + 1, site.top_serving], 4)
    for at in range(min(site.due_length, _SOONEST)):
        if b.due[i + 1, at].time_s <= site.now_s + step_s:
            run = b.run[i + 1, b.due[i + 1, at].run]
            _fetch_lines(b.server[i + 1, run.server], 4)
            _fetch_lines(b.share[i + 1, run.share], 1)
