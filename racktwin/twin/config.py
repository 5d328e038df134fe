"""Strict TOML tables: reading them, overriding keys, and errors that say where and how to mend."""

import codecs
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from racktwin.errors import ConfigError, suggest

Table = dict[str, Any]
M = TypeVar("M", bound=BaseModel)


class Strict(BaseModel):
    """A table in which an unknown key, a wrong type or a NaN is an error."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


def read_toml(path: Path) -> Table:
    """Read a TOML file, which a Windows editor may have given a byte-order mark."""
    try:
        raw = path.read_bytes()
        wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return tomllib.loads(raw.decode("utf-16" if wide else "utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path}: not valid TOML: {error}.") from None


def parse_setting(text: str) -> tuple[str, Any]:
    """Split `key=value`; the value is TOML where it parses as such, and text otherwise."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise ConfigError(f"--set {text}: write it as KEY=VALUE, such as setpoints.supply_air_c=24.")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), value.strip()


def _override(node: Any, parts: list[str], value: Any, key: str) -> Any:
    if not parts:
        return value
    if isinstance(node, list):
        names = [item.get("name") if isinstance(item, dict) else None for item in node]
        if parts[0] in names or parts[0].isdigit():
            at = names.index(parts[0]) if parts[0] in names else int(parts[0]) - 1
            if not 0 <= at < len(node):
                raise ConfigError(f"{key}: entries are numbered from 1 to {len(node)}.")
            return [_override(item, parts[1:], value, key) if i == at else item for i, item in enumerate(node)]
        return [_override(item, parts, value, key) for item in node]
    if not isinstance(node, dict):
        raise ConfigError(f"{key}: {parts[0]!r} follows a plain value, which has no keys.")
    if len(parts) == 1 and value == "auto":
        return {name: kept for name, kept in node.items() if name != parts[0]}
    return {**node, parts[0]: _override(node.get(parts[0], {}), parts[1:], value, key)}


def overridden(table: Table, settings: Mapping[str, Any]) -> Table:
    """Return a copy with dotted keys set; the value `auto` puts one back to its default.

    In a list, a name or a number picks one entry, else all change.
    """
    for key, value in settings.items():
        table = _override(table, key.split("."), value, key)
    return table


def _models_in(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for inner in get_args(annotation) for model in _models_in(inner)]


def _keys_at(model: type[BaseModel], path: tuple[int | str, ...]) -> list[str]:
    for part in path:
        if part in model.model_fields:
            model = next(iter(_models_in(model.model_fields[str(part)].annotation)), model)
    return list(model.model_fields)


def _explain(model: type[BaseModel], error: Any) -> str:
    path = error["loc"]
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")
    if error["type"] == "extra_forbidden":
        return f"{key} is not a known key. {suggest(str(path[-1]), _keys_at(model, path[:-1]))}"
    if error["type"] == "missing":
        return f"{key} is missing."
    if error["type"] == "value_error":
        return f"{key}: {error['ctx']['error']}" if key else str(error["ctx"]["error"])
    wanted = re.sub(r"^\w+ should", "should", error["msg"]).replace("valid dictionary or instance of", "table like")
    return f"{key} {wanted}, not {error['input']!r}."


def validated(model: type[M], table: Table, where: object) -> M:
    """Build a model from a table, or raise one error that lists all that is wrong with it."""
    try:
        return model.model_validate(table)
    except ValidationError as errors:
        raise ConfigError("\n".join(f"{where}: {_explain(model, error)}" for error in errors.errors())) from None
