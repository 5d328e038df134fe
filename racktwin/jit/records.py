"""Declaring the NumPy records that kernels read and write: one field a line, with its unit and meaning.

    class Tank(Record):
        size_l: float = parameter("L", "Capacity")
        fuel_l: float = state("L", "Fuel that is left")

The class is never instantiated. `Tank.dtype` is the record's type and `Tank.array` makes an array of it. As an
annotation, the class lets mypy and editors follow a kernel's `tank.fuel_l` to its declaration.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple, Protocol, TypeVar

import numpy as np
from numba import config
from numpy.typing import NDArray

R = TypeVar("R")

Array = Any
"""A NumPy array as a kernel sees it."""

# A field's annotation gives its type. A plain `float` or `int` has 64 bits; the plural names are fixed-size arrays.
Float32 = Annotated[float, "f4"]
Int8 = Annotated[int, "i1"]
Int16 = Annotated[int, "i2"]
Int32 = Annotated[int, "i4"]
UInt64 = Annotated[np.uint64, "u8"]
Floats = Annotated[Any, "f8"]
Float32s = Annotated[Any, "f4"]
Ints = Annotated[Any, "i8"]
Int8s = Annotated[Any, "i1"]
Int16s = Annotated[Any, "i2"]
Int32s = Annotated[Any, "i4"]


class Records(Protocol[R]):
    """An array of records as a kernel sees it."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[R]: ...
    def __getitem__(self, at: int | tuple[int, int]) -> R: ...
    def __setitem__(self, at: int, value: R) -> None: ...


class Field(NamedTuple):
    """A field's declaration. `initial` is its value in a new array."""

    role: str
    unit: str
    meaning: str
    shape: int | tuple[int, ...] = ()
    initial: float = 0


def parameter(unit: str, meaning: str, shape: int | tuple[int, ...] = (), initial: float = 0) -> Any:
    """Declare a field that is set before a run, and that no step changes."""
    return Field("parameter", unit, meaning, shape, initial)


def state(unit: str, meaning: str, shape: int | tuple[int, ...] = (), initial: float = 0) -> Any:
    """Declare a field that one step hands on to the next."""
    return Field("state", unit, meaning, shape, initial)


def scratch(unit: str, meaning: str, shape: int | tuple[int, ...] = ()) -> Any:
    """Declare a field that a step writes before it reads it. Between steps it holds the last step's result."""
    return Field("scratch", unit, meaning, shape)


class _PlainRecord(np.record):  # type: ignore[misc]
    """A record for kernels that run as plain Python. NumPy's own way to a field would take most of their time."""

    __getattribute__, __setattr__ = object.__getattribute__, np.void.__setitem__

    def __getattr__(self, name: str) -> Any:
        try:
            return np.void.__getitem__(self, name)
        except ValueError:
            raise AttributeError(name) from None


def _dtype_of(annotation: Any) -> np.dtype:
    if hasattr(annotation, "__metadata__"):
        return np.dtype(annotation.__metadata__[0])
    return annotation.dtype if issubclass(annotation, Record) else np.dtype(annotation)


class Record:
    """The base of every record's declaration.

    In memory, fields are sorted by their size, so no order of declaration wastes space. Those of one size keep their
    order: a record of plain floats can be viewed as a row of numbers in the order of `fields`.
    """

    dtype: ClassVar[np.dtype]
    fields: ClassVar[dict[str, Field]]

    def __init_subclass__(cls) -> None:
        cls.fields = {name: getattr(cls, name) for name in cls.__annotations__}
        layout = [(name, _dtype_of(cls.__annotations__[name]), field.shape) for name, field in cls.fields.items()]
        kind = _PlainRecord if config.DISABLE_JIT else np.record
        cls.dtype = np.dtype((kind, np.dtype(sorted(layout, key=lambda one: -one[1].alignment), align=True)))

    @classmethod
    def names(cls, role: str) -> tuple[str, ...]:
        """Return the fields that have a role, such as "parameter"."""
        return tuple(name for name, field in cls.fields.items() if field.role == role)

    @classmethod
    def array(cls, shape: int | tuple[int, ...]) -> NDArray:
        """Return an array of these records, with every field at its initial value."""
        array = np.zeros(shape, cls.dtype)
        for name, field in cls.fields.items():
            if field.initial:
                array[name] = field.initial
        return array

    @classmethod
    def from_rows(cls, rows: Sequence[Mapping[str, Any]]) -> NDArray:
        """Return an array with a record for each row. Fields that a row leaves out get their initial values."""
        array = cls.array(len(rows))
        for at, row in enumerate(rows):
            for name, value in row.items():
                array[name][at] = value
        return array
