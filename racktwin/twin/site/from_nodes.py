"""A commented site file for a list of servers. What the list does not say is a guess, and is marked as one."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from racktwin.config import read_toml
from racktwin.errors import ConfigError, InputError, suggest
from racktwin.twin.codes import MAX_GPUS
from racktwin.twin.site.catalogue import BY_SIZE, DATA, Catalogue, built_in
from racktwin.twin.site.gpu_names import model_named
from racktwin.twin.site.schema import FORMAT
from racktwin.wording import counted

UNTYPED = "gpu"
"""What `--gpu` calls the GPUs whose type a node list leaves out."""
_AIR_RACK_KW, _DOOR_RACK_KW, _LIQUID_RACK_KW, _RACK_UNITS = 17.0, 40.0, 100.0, 42
_USUAL_CORES = 64
_GUESS = "guess"
Lines = list[str]


@dataclass(frozen=True)
class NodeGroup:
    """Alike servers, as a node list has them. A field is empty where the list is silent.

    Attributes:
        gpus: In each server.
        gpu_type: As the list spells it. `is_gres` says that Slurm knows it by that name.
        hints: Features or labels, which may name the model.
        cooling: "air", "rear-door" or "liquid".
    """

    names: tuple[str, ...]
    servers: int
    gpus: int
    gpu_type: str = ""
    is_gres: bool = False
    cores: int | None = None
    partitions: tuple[str, ...] = ()
    hints: str = ""
    per_rack: int | None = None
    cooling: str = ""
    hall: str = ""


def _line(key: str, value: Any, comment: str = "") -> str:
    text = f"{key} = {json.dumps(float(f'{value:.4g}') if isinstance(value, float) else value, ensure_ascii=False)}"
    return f"{text:<34} # {comment}" if comment else text


def _label(group: NodeGroup) -> str:
    return group.gpu_type or UNTYPED


def _models(groups: list[NodeGroup], told: Mapping[str, str], others: Mapping[str, list[float]]) -> list[str | float]:
    """Return each group's GPU: the name of a known one, or its watts. Ask for all that cannot be known."""
    known, found, unknown = (
        [*built_in().accelerators, *others],
        list[str | float](),
        defaultdict[str, list[NodeGroup]](list),
    )
    names = {name.lower() for group in groups if group.gpus for name in (_label(group), *group.partitions)}
    for name in {name.lower() for name in told} - names:
        raise ConfigError(f"--gpu {name}: the list has no such GPU type or partition. {suggest(name, sorted(names))}")
    told = {name.lower(): text for name, text in told.items()}
    for group in groups:
        # A partition's name outranks the untyped one's, which stands for all the rest.
        own = [group.gpu_type, *group.partitions] if group.gpu_type else [*group.partitions, UNTYPED]
        said = next((told[name.lower()] for name in own if name.lower() in told), None)
        if group.gpus and said and (watts := re.fullmatch(r"(\d{2,4}) ?[Ww]?", said)):
            found.append(float(watts[1]))
        elif group.gpus and said:
            if not (model := model_named(said, known)):
                raise ConfigError(f"--gpu: {said!r} is neither watts nor a known GPU. {suggest(said, known)}")
            found.append(model)
        else:
            typed, hinted = model_named(group.gpu_type, known), model_named(group.hints, known)
            finer = typed and hinted and hinted.startswith(typed)
            found.append((hinted if finer else typed or hinted or model_named(" ".join(group.partitions), known)) or "")
            unknown[_label(group)] += [group] * (group.gpus > 0 and not found[-1])
    if asked := {name: own for name, own in unknown.items() if own}:
        listed = [
            f"{name!r} in {counted(sum(g.servers for g in own), 'server')}"
            + f", such as {''.join(own[0].names[:1])}" * bool(own[0].names)
            for name, own in asked.items()
        ]
        flags = " ".join(f"--gpu {json.dumps(f'{name}=MODEL', ensure_ascii=False)}" for name in asked)
        raise InputError(
            f"Which GPUs are {'; '.join(listed)}? Add {flags}, where MODEL is their TDP, such as 300W, or one of: "
            f"{', '.join(known)}. A partition's name may stand for the type."
        )
    return found


def _own_gpu(tdp_w: float, *more: float) -> tuple[str, dict[str, Any]]:
    """Return the catalogue's NVIDIA GPU of the nearest TDP, and the figures of a copy that is scaled to this one."""
    known = built_in().accelerators
    like = min(("l4", "a40", "a100", "h100", "b200"), key=lambda name: abs(known[name].tdp_w - tdp_w))
    ratio = tdp_w / known[like].tdp_w
    figures = {
        key: ratio * getattr(known[like], key) for key in ("tdp_w", "idle_w", "min_cap_w", "cap_stall_w", "tflops")
    }
    figures |= {key: getattr(known[like], key) / ratio for key in ("air_k_per_w", "liquid_k_per_w")}
    return like, figures | dict(zip(("tflops", "memory_gb"), map(float, more), strict=False))


class _Hardware:
    """The accelerators and servers that a site file defines, each once."""

    def __init__(self, others: Mapping[str, list[float]]) -> None:
        self.others, self.lines, self._catalogue = (
            others,
            Lines(),
            dict[str, dict[str, Any]](accelerators={}, servers={}),
        )

    def _accelerator(self, model: str | float, label: str) -> tuple[str, str]:
        """Return its name in the site file, and that of the catalogue's GPU whose server it sits in."""
        if model in built_in().accelerators:
            return str(model), str(model)
        like, figures = _own_gpu(*self.others[model]) if isinstance(model, str) else _own_gpu(model)
        name = (
            model if isinstance(model, str) else f"{re.sub(r'[^a-z0-9]+', '-', label.lower()).strip('-')}-{model:.0f}w"
        )
        if name not in self._catalogue["accelerators"]:
            self._catalogue["accelerators"][name] = {"like": like, **figures}
            self.lines += ["", f"[accelerators.{name}]", _line("like", like, "the catalogue has no measurements of it")]
            self.lines += [_line(key, value, _GUESS) for key, value in figures.items()]
        return name, like

    def server(self, group: NodeGroup, model: str | float) -> tuple[str, Any]:
        """Return the name of a group's server, and its figures."""
        if group.gpus:
            gpu, like = self._accelerator(model, _label(group))
            base = next(name for name, server in built_in().servers.items() if server.accelerator == like)
            name, entry = f"{gpu}-x{group.gpus}", dict[str, Any](like=base, accelerator=gpu, gpus=group.gpus)
        else:
            name, entry = f"cpu-{group.cores or _USUAL_CORES}", {"like": "cpu", "cores": group.cores or _USUAL_CORES}
        new = name not in self._catalogue["servers"]
        self._catalogue["servers"][name] = entry
        catalogue = Catalogue.model_validate(self._catalogue)
        server = catalogue.servers[name]
        if group.gpus:
            more_w = group.gpus * (catalogue.find("accelerators", gpu).tdp_w - built_in().accelerators[like].tdp_w)
            server = server.model_copy(update={"nameplate_kw": server.nameplate_kw + more_w / 1000.0})
        if new:
            self.lines += ["", f"[servers.{name}]"]
            self.lines += [
                _line(key, value, _GUESS * (key == "cores" and not group.cores)) for key, value in entry.items()
            ]
            self.lines += [_line(key, float(getattr(server, key)), _GUESS) for key in BY_SIZE]
        return name, server


def _within_size(group: NodeGroup) -> NodeGroup:
    """A server has at most 8 GPUs, so a larger one stands as several."""
    parts = next(n for n in range(1, group.gpus + 2) if group.gpus % n == 0 and group.gpus // n <= MAX_GPUS)
    return replace(
        group,
        gpus=group.gpus // parts,
        servers=group.servers * parts,
        per_rack=group.per_rack and group.per_rack * parts,
    )


def _merged(groups: Iterable[NodeGroup], models: Iterable[str | float]) -> list[tuple[NodeGroup, str | float]]:
    """Join the groups that the twin cannot tell apart, with the most GPUs first."""
    alike: dict[tuple[NodeGroup, str | float], list[NodeGroup]] = defaultdict(list)
    for group, model in zip(map(_within_size, groups), models, strict=True):
        cores = None if group.gpus else group.cores
        # A word that names no model, such as G2, is kept so that jobs can ask for it.
        own_word = re.fullmatch(r"[\w.-]+", group.gpu_type) and not model_named(group.gpu_type, [str(model)])
        gpu_type = group.gpu_type if group.is_gres or own_word else ""
        key = replace(group, names=(), servers=0, hints="", cores=cores, gpu_type=gpu_type)
        alike[key, model if group.gpus else ""].append(group)
    joined = [
        (
            replace(
                key, names=tuple(name for one in own for name in one.names), servers=sum(one.servers for one in own)
            ),
            model,
        )
        for (key, model), own in alike.items()
    ]
    return sorted(joined, key=lambda pair: (-pair[0].gpus * pair[0].servers, -pair[0].servers))


def _racks(group: NodeGroup, name: str, server_name: str, server: Any, hosts: str) -> Lines:
    cooling = group.cooling or ("liquid" if server.needs_liquid else "air")
    most_kw = {"air": _AIR_RACK_KW, "rear-door": _DOOR_RACK_KW, "liquid": _LIQUID_RACK_KW}[cooling]
    fitting = max(int(min(most_kw / server.nameplate_kw, _RACK_UNITS / server.rack_units)), 1)
    lines = ["", "[[racks]]", _line("name", name), _line("server", server_name), _line("servers", group.servers)]
    stated = {"hall": group.hall, "nodes": hosts, "partitions": list(group.partitions), "gres_type": group.gpu_type}
    lines += [_line(key, value) for key, value in stated.items() if value]
    lines.append(
        _line("per_rack", group.per_rack or fitting, "" if group.per_rack else f"{_GUESS}: up to {most_kw:g} kW a rack")
    )
    lines.append(
        _line(
            "cooling",
            "liquid" if cooling == "liquid" else "air",
            "" if group.cooling else f'{_GUESS}: "air" or "liquid"',
        )
    )
    return lines + [_line("rear_door", True)] * (cooling == "rear-door")


_PLANT = """
[network]                          # counted as IT load
w_per_gpu = 40                     # guess: switches and optics
storage_kw = 0                     # guess: add your storage, login and management servers

[setpoints]
supply_air_c = 20                  # guess
chilled_water_c = 10               # guess

[cooling]                          # sized for the servers' nameplate power
redundancy = "N+1"                 # guess: N, N+1, N+2 or 2N

[cooling.cold_loop]
chiller = "water-cooled"           # guess: or "air-cooled", with rejection = "dry-cooler"
rejection = "tower"                # guess
economiser = true                  # guess

[power]
redundancy = "N+1"                 # guess
ups = "double-conversion"          # guess

[scheduler]                        # docs/jobs.md has priorities, and limits for each user
queue = "backfill"                 # guess: or "fifo"
"""


def site_from_nodes(
    groups: list[NodeGroup], name: str, source: str, gpus: Mapping[str, str], fold: Callable[[Iterable[str]], str]
) -> str:
    """Return a site file.

    Args:
        groups: The servers.
        name: The site's.
        source: What the list was, for the file's heading.
        gpus: The user's word on GPU types or partitions: a model's name, or its watts.
        fold: Writes names as a host list.
    """
    if not any(group.gpus for group in groups):
        raise InputError(f"{source}: no GPU is listed in its {counted(sum(one.servers for one in groups), 'server')}.")
    others = read_toml(DATA / "other_gpus.toml")
    hardware, racks, seen = _Hardware(others), Lines(), Counter[str]()
    halls = list(dict.fromkeys(group.hall or "main" for group in groups)) if any(group.hall for group in groups) else []
    for group, model in _merged(groups, _models(groups, gpus, others)):
        server_name, server = hardware.server(group, model)
        seen[server_name] += 1
        own = server_name + f"-{seen[server_name]}" * (seen[server_name] > 1)
        group = replace(group, hall=group.hall or "main" * bool(halls))
        racks += _racks(group, own, server_name, server, fold(dict.fromkeys(group.names)))
    heading = [
        f"# Written by `racktwin init --from` from {json.dumps(source, ensure_ascii=False)}.",
        "# A line that is marked as a guess is a typical value. Correct those that you know; `racktwin calibrate` fits",
        "# servers and plant to your meters. docs/site-file.md lists every key.",
        _line("format", FORMAT),
        _line("name", name),
    ]
    in_halls = [line for hall in halls for line in ("", "[[halls]]", _line("name", hall))]
    return "\n".join([*heading, *in_halls, *racks, *hardware.lines, _PLANT])
