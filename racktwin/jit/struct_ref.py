"""Passing a named tuple of arrays between kernels as one pointer.

Numba passes a tuple of arrays by value, which for a world is some 200 words at every call. That
costs time in each step, and far more in compilation. A reference has the tuple's attributes.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from numba.core import cgutils, config, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model

from racktwin.jit.decorators import inline_ir

T = TypeVar("T")


class _Reference(types.Type):
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(name=f"Reference{target._code}")

    @property
    def key(self) -> Any:
        return self.target


@register_model(_Reference)
class _Pointer(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: _Reference) -> None:
        super().__init__(manager, reference, manager.lookup(reference.target).get_value_type().as_pointer())


@infer_getattr
class _Attributes(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:
        return dict(zip(reference.target.fields, reference.target.types, strict=True)).get(name)


@lower_getattr_generic(_Reference)
def _load(context: Any, builder: Any, reference: _Reference, pointer: Any, name: str) -> Any:
    return builder.load(cgutils.gep_inbounds(builder, pointer, 0, reference.target.fields.index(name)))


@intrinsic
def _by_reference(typing_context: Any, target: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once_value(builder, arguments[0])

    return _Reference(target)(target), generate


by_reference = cast(Callable[[T], T], (lambda target: target) if config.DISABLE_JIT else _by_reference)
"""In a kernel, put a named tuple on the stack and return a reference that lasts until that kernel returns."""


def view_maker(kind: type[T], indices: Mapping[str, str]) -> Callable[[Any, int, int], T]:
    """Return a kernel `(arrays, i, k)` that makes a named tuple from another's fields, each indexed as given.

    A kernel cannot loop over fields of different types, so the function is written out as text, as `dataclasses` does.
    """
    fields = ", ".join(f"arrays.{name}{indices[name]}" for name in kind._fields)  # type: ignore[attr-defined]
    return inline_ir(eval(f"lambda arrays, i, k: kind({fields})", {"kind": kind, "__name__": __name__}))
