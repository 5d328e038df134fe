"""Arithmetic on a table's columns, for maps. Nothing but the operators and functions here can run."""

import ast
import operator
import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from racktwin.errors import InputError

_LONGEST = 1000
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: np.divide, ast.USub: operator.neg,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Eq: operator.eq,
    ast.NotEq: operator.ne, ast.And: np.logical_and, ast.Or: np.logical_or, ast.Not: np.logical_not,
}  # fmt: skip
_FUNCTIONS: dict[str, Any] = {
    "sum": lambda *columns: sum(columns),
    "mean": lambda *columns: sum(columns) / len(columns),
    "abs": abs,
    "previous": lambda column: column.shift(1),
    "next": lambda column: column.shift(-1),
    "date": lambda year, month, day: pd.to_datetime({"year": year, "month": month, "day": day}, errors="coerce"),
}
_AMONG: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.pos, ast.In: operator.pos, ast.NotEq: operator.inv, ast.NotIn: operator.inv,
}  # fmt: skip


def _texts(node: ast.expr) -> list[str]:
    """Return the strings of `'a'` or `('a', 'b')`."""
    parts = node.elts if isinstance(node, ast.Tuple | ast.List) else [node]
    return [part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str)]


class Expression:
    """Columns stand by name, in backticks where the name has other signs. In `sum` and `mean`, * matches any text."""

    def __init__(self, text: str) -> None:
        self.text, self._quoted = text, dict[str, str]()

        def placeholder(match: re.Match[str]) -> str:
            self._quoted[name := f"_{len(self._quoted)}_"] = match[1]
            return name

        try:
            self._tree: ast.expr | None = ast.parse(
                re.sub(r"`([^`]*)`", placeholder, text[:_LONGEST]).strip(), mode="eval"
            ).body
        except (SyntaxError, ValueError, RecursionError):
            self._tree = None

    @property
    def names(self) -> list[str]:
        """Return the columns that it needs; text that is no expression is one name."""
        if self._tree is None or len(self.text) > _LONGEST:
            return [self.text]
        called = {id(node.func) for node in ast.walk(self._tree) if isinstance(node, ast.Call)}
        names = [node.id for node in ast.walk(self._tree) if isinstance(node, ast.Name) and id(node) not in called]
        return [self._quoted.get(name, name) for name in names]

    @property
    def functions(self) -> set[str]:
        calls = [node for node in ast.walk(self._tree) if isinstance(node, ast.Call)] if self._tree else []
        return {call.func.id for call in calls if isinstance(call.func, ast.Name)}

    @property
    def keeps_units(self) -> bool:
        """Say whether it only adds and subtracts columns, so that its value has their unit."""
        scaling = (ast.Mult, ast.Div, ast.Constant, ast.Compare, ast.BoolOp)
        return self._tree is not None and not any(isinstance(node, scaling) for node in ast.walk(self._tree))

    def value(
        self, columns: Callable[[str], list[pd.Series]], text: Callable[[str], pd.Series], series: pd.Series | None
    ) -> Any:
        """Evaluate it. A missing term is never zero.

        Args:
            columns: Gives the numbers of every column that a name matches.
            text: Gives a column's text.
            series: Each row's device, if there are any, since a row's neighbours are those of its own device.
        """

        def each(node: ast.expr) -> list[Any]:
            return columns(self._quoted.get(node.id, node.id)) if isinstance(node, ast.Name) else [one(node)]

        def one(node: Any) -> Any:
            match node:
                case ast.Constant(value=int() | float() as number):
                    return float(number)
                case ast.Name() if len(found := each(node)) == 1:
                    return found[0]
                case ast.BinOp() if type(node.op) in _OPERATORS:
                    return _OPERATORS[type(node.op)](one(node.left), one(node.right))
                case ast.UnaryOp() if type(node.op) in _OPERATORS:
                    return _OPERATORS[type(node.op)](one(node.operand))
                case ast.BoolOp():
                    return reduce(_OPERATORS[type(node.op)], map(one, node.values))
                case ast.Compare(left=ast.Name(id=name), ops=[sign], comparators=[other]) if texts := _texts(other):
                    return _AMONG[type(sign)](text(self._quoted.get(name, name)).isin(texts))
                case ast.Compare(ops=[sign], comparators=[other]) if type(sign) in _OPERATORS:
                    return _OPERATORS[type(sign)](one(node.left), one(other))
                case ast.Call(func=ast.Name(id="previous" | "next" as name), args=[column], keywords=[]):
                    return _FUNCTIONS[name](one(column) if series is None else one(column).groupby(series))
                case ast.Call(func=ast.Name(id=name), keywords=[]) if name in _FUNCTIONS:
                    return _FUNCTIONS[name](*(column for argument in node.args for column in each(argument)))
            raise TypeError

        try:
            with np.errstate(all="ignore"):
                return one(self._tree)
        except InputError:
            raise
        except (TypeError, KeyError, AttributeError, ValueError, ArithmeticError, RecursionError):
            raise InputError(
                f"--map: cannot work out {self.text!r}. Use columns, numbers, + - * /, one comparison at a time, "
                "== or != with 'text', "
                f"and, or, not, and {', '.join(_FUNCTIONS)}."
            ) from None
