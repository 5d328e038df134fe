"""Optimising a kernel once, as a part of its entry point.

Numba links every function with all that it calls, optimises the whole, and turns it into machine code, so a kernel goes
through that once for each level of calls above it. Here a kernel stays LLVM IR, which the entry point gathers.
"""

from collections.abc import Iterator
from typing import Any

from numba.core.codegen import JITCodeLibrary


class Linked(JITCodeLibrary):
    """The library of a function that is optimised together with all that it calls."""

    def finalize(self) -> None:
        # A definition is linked only if it is wanted by then, so callers come before those that they call.
        self._linking_libraries = list(self._callees_first(self, set()))[::-1][1:]
        super().finalize()

    def _callees_first(self, library: Any, seen: set[Any]) -> Iterator[Any]:
        seen.add(library)
        for callee in library._linking_libraries if library is self or isinstance(library, Unlinked) else ():
            if callee not in seen:
                yield from self._callees_first(callee, seen)
        yield library

    def _optimize_final_module(self) -> None:
        """Leave out Numba's first round of passes, which prunes reference counts that kernels do not have."""
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _NoMachineCode:
    def set_env(self, name: str, environment: Any) -> None:
        """There is no variable to set."""


class _Internal(JITCodeLibrary):
    """The library of a function that only other kernels call, and that has no machine code of its own.

    Such code would take the place of the entry point's copy in the process that compiles, but not in one that loads the
    cache, and the two may round differently.
    """

    @property
    def codegen(self) -> Any:
        return _NoMachineCode() if self._finalized else self._codegen

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class Preoptimised(_Internal, Linked):
    """The library of such a function that is optimised with settings of its own before an entry point gathers it."""


class Unlinked(_Internal):
    """The library that holds such a function alone."""

    def finalize(self) -> None:
        self._finalized = True


class Outlined(Unlinked):
    """The same for one that stays a function of its own."""

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if function.blocks and function.linkage != "internal" and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(module)
