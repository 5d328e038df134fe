"""Write the key tables of the manual from the schemas: python docs/reference.py"""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel

from racktwin.telemetry.accounts.contracts import Contracts
from racktwin.telemetry.scenarios.schema import Files, ScenarioFile
from racktwin.twin import Site
from racktwin.twin.planning.prices import Prices

MARK = "<!-- The rest is written by docs/reference.py. -->"
PAGES = {"site-file.md": Site, "scenarios.md": ScenarioFile, "planning.md": Prices, "accounts.md": Contracts}


def inner_model(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(inner_model, get_args(annotation))), None)


def default(field):
    if field.is_required():
        return "required"
    text = "" if field.default_factory or field.default is None else json.dumps(field.default, default=str)
    return f"`{text}`" if 0 < len(text) < 30 else ""


def tables(model, path, seen):
    rows, nested = [], []
    shared = Files.model_fields if model is not Files and issubclass(model, Files) else {}
    for name, field in model.model_fields.items():
        if name in shared:
            continue
        inner, origin = inner_model(field.annotation), get_origin(field.annotation)
        if inner is None:
            choices = ", ".join(f"`{value}`" for value in get_args(field.annotation)) if origin is Literal else ""
            rows.append(
                f"| `{name}` | {default(field)} | {field.description or ''}{f' One of {choices}.' if choices else ''} |"
            )
            continue
        key = f"{path}{name}{'.NAME' if origin is dict else ''}"
        title = f"`[[{key}]]`" if origin is list else f"`[{key}]`"
        nested += [f"### {title}", "", field.description or inner.__doc__.strip(), ""]
        if inner in seen:
            nested += [f"Its keys are those of {seen[inner]}.", ""]
        else:
            seen[inner] = title
            nested += tables(inner, f"{key}.", seen)
    opening = ["It has the keys of `[sites.weather]`, and these.", ""] if shared else []
    return [*opening, "| Key | Default | Meaning |", "|-|-|-|", *rows, "", *nested]


def page(name):
    head = (Path(__file__).parent / name).read_text(encoding="utf-8").partition(MARK)[0]
    return "\n".join([head + MARK, "", "## Keys", "", *tables(PAGES[name], "", {})])


if __name__ == "__main__":
    for name in PAGES:
        (Path(__file__).parent / name).write_text(page(name), encoding="utf-8")
