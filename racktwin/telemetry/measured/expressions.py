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

    def value(self, columns: Callable[[str], list[pd.Series]], devices: Callable[[], Any]) -> Any:
        """Evaluate it. `columns` gives every column that a name matches. A missing term is never zero.

        `devices` gives each row's device, if there are any, since a row's neighbours are those of its own device.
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
                case ast.Compare(ops=[sign], comparators=[other]) if type(sign) in _OPERATORS:
                    return _OPERATORS[type(sign)](one(node.left), one(other))
                case ast.Call(func=ast.Name(id="previous" | "next" as name), args=[column], keywords=[]):
                    own = devices()
                    return _FUNCTIONS[name](one(column) if own is None else one(column).groupby(own))
                case ast.Call(func=ast.Name(id=name), keywords=[]) if name in _FUNCTIONS:
                    return _FUNCTIONS[name](*(column for argument in node.args for column in each(argument)))
            raise TypeError

        try:
            with np.errstate(all="ignore"):
                return one(self._tree)
        except InputError:
            raise
        except (TypeError, AttributeError, ValueError, ArithmeticError, RecursionError):
            raise InputError(
                f"--map: cannot work out {self.text!r}. Use columns, numbers, + - * /, one comparison at a time, "
                f"and, or, not, and {', '.join(_FUNCTIONS)}."
            ) from None
