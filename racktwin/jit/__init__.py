"""Compiling kernels with Numba. No other package imports Numba, since this one relies on its internals.

With `NUMBA_DISABLE_JIT=1` everything here falls back to plain Python, so that a debugger can step through kernels.
"""

from racktwin.jit.cache import is_compiled as is_compiled
from racktwin.jit.decorators import formula as formula
from racktwin.jit.decorators import inline_ir as inline_ir
from racktwin.jit.decorators import inlined as inlined
from racktwin.jit.decorators import jit_entry as jit_entry
from racktwin.jit.decorators import kernel as kernel
from racktwin.jit.decorators import vectorised as vectorised
from racktwin.jit.direct_call import DirectCall as DirectCall
from racktwin.jit.intrinsics import prefetch as prefetch
from racktwin.jit.intrinsics import trailing_zeros as trailing_zeros
from racktwin.jit.struct_ref import by_reference as by_reference
from racktwin.jit.struct_ref import view_maker as view_maker
