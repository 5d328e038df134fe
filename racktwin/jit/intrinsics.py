"""Two processor instructions that Python has no word for."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, config, types
from numba.cpython.unsafe import numbers
from numba.extending import intrinsic


def _plain_trailing_zeros(bits: int) -> int:
    return (int(bits) & -int(bits)).bit_length() - 1


def _no_prefetch(record: Any, offset: int) -> None:
    """A hint changes no result."""


@intrinsic
def _prefetch(typing_context: Any, record: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        byte, word, start = cgutils.voidptr_t, ir.IntType(32), arguments[0]
        if isinstance(record, types.Array):
            start = context.make_array(record)(context, builder, start).data
        hint = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(ir.VoidType(), [byte, word, word, word]), "llvm.prefetch.p0"
        )
        builder.call(hint, [builder.gep(builder.bitcast(start, byte), [arguments[1]]), word(0), word(3), word(1)])

    return types.void(record, types.intp), generate


trailing_zeros: Callable[[int], int] = _plain_trailing_zeros if config.DISABLE_JIT else numbers.trailing_zeros
"""In a kernel, return the position of the lowest set bit of a number that is not zero."""

prefetch: Callable[[Any, int], None] = _no_prefetch if config.DISABLE_JIT else _prefetch
"""In a kernel, ask for the cache line that lies so many bytes into a record or an array."""
