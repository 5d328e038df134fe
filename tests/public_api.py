"""Everything that users may rely on, as plain data. `python -m tests.public_api` prints it, to pin a release."""

import dataclasses
import enum
import importlib
import inspect
import json
import pkgutil
import tempfile
import typing
from pathlib import Path

import gymnasium
import pydantic
import typer

import racktwin
import racktwin.envs
from racktwin.agents.advice import Advisor
from racktwin.api import create_app
from racktwin.cli import app


def public_objects():
    """Yield the dotted name and the value of every entry of an `__all__`."""
    for found in pkgutil.walk_packages(racktwin.__path__, "racktwin."):
        source = Path(found.module_finder.find_spec(found.name).origin)
        if "\n__all__ = " in source.read_text(encoding="utf-8"):
            module = importlib.import_module(found.name)
            yield from ((f"{found.name}.{name}", getattr(module, name)) for name in module.__all__)


def _default(value):
    if value is inspect.Parameter.empty:
        return "required"
    if isinstance(value, Path):
        return value.as_posix()
    return repr(value) if isinstance(value, str | int | float | tuple | None) else "an object"


def _parameters(function):
    parameters = inspect.signature(function).parameters.values()
    return [f"{p.kind.name.lower()} {p.name} = {_default(p.default)}" for p in parameters if p.name != "self"]


def own_members(kind):
    """Return a class's public members, without those that it inherits from a library."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("racktwin")]
    return sorted({name for base in ours for name in vars(base) if not name.startswith(("_", "model_"))})


def python():
    """Return each name's parameters; a constant, field or property has none."""
    names = {}
    for name, value in public_objects():
        is_error = inspect.isclass(value) and issubclass(value, Exception)
        names[name] = _parameters(value) if callable(value) and not is_error else []
        if inspect.isclass(value):
            fields = value.model_fields if issubclass(value, pydantic.BaseModel) else ()
            fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else fields
            for member in [*own_members(value), *fields]:
                found = getattr(value, member, None)
                is_method = inspect.isfunction(found) or inspect.ismethod(found)
                names[f"{name}.{member}"] = _parameters(found) if is_method else []
    return names


def commands(command=None, line="racktwin"):
    """Return each command's arguments and flags, in the form of `python`."""
    command, parameters = command or typer.main.get_command(app), []
    hints = typing.get_type_hints(command.callback) if command.callback else {}
    for one in command.params:
        default = "required" if one.required else _default(getattr(one.default, "value", one.default))
        kind = "positional_only" if one.param_type_name == "argument" else "keyword_only"
        parameters += [f"{kind} {name} = {default}" for name in [*one.opts, *one.secondary_opts]]
        hint = hints.get(one.name)
        choices = hint if isinstance(hint, enum.EnumType) else ()
        parameters += [f"keyword_only {one.name}:{choice.value} = a choice" for choice in choices]
    found = {line: parameters}
    for name, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, f"{line} {name}")
    return found


def routes():
    """Return each route's parameters and each body's keys, in the form of `python`."""
    with tempfile.TemporaryDirectory() as state:
        spec = create_app(Advisor("air-12kw", state=state)).openapi()
    found = {
        f"{method.upper()} {path}": [
            f"keyword_only {one['name']} = {'required' if one.get('required') else 'optional'}"
            for one in route.get("parameters", ())
        ]
        for path, methods in spec["paths"].items()
        for method, route in methods.items()
    }
    for name, schema in spec["components"]["schemas"].items():
        found[f"body {name}"] = [f"keyword_only {key} = a key" for key in schema.get("properties", ())]
    return found


def envs():
    """Return each id's observations and actions, with their ranges, and its reward's terms."""
    found = {}
    for env_id in (name for name in gymnasium.registry if name.startswith("racktwin/")):
        task = gymnasium.make(env_id, days=1).unwrapped.task
        scaled = {"observations": task.observations, "actions": task.actions}
        found[env_id] = {key: [f"{v.name} from {v.low:g} to {v.high:g}" for v in each] for key, each in scaled.items()}
        found[env_id] |= {"terms": list(task.terms), "step_s": task.step_s, "episode_days": task.episode_days}
    return found


if __name__ == "__main__":
    print(json.dumps({part.__name__: part() for part in (python, commands, routes, envs)}, indent=1))
