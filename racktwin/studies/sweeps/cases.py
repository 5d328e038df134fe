"""One case of a sweep, packed with its files so that any machine can run it."""

import hashlib
import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from racktwin import __version__
from racktwin.errors import ConfigError, InputError, RacktwinError
from racktwin.studies.runs import combined, run_scenario
from racktwin.studies.sweeps.axes import placed
from racktwin.studies.tco import on_premises
from racktwin.telemetry.loader import is_url
from racktwin.telemetry.readers.parsing.columns import read_map
from racktwin.telemetry.readers.parsing.files import check_size
from racktwin.telemetry.scenarios.loader import read_inputs
from racktwin.telemetry.scenarios.resolve import SERIES, ResolvedScenario, resolve_scenario
from racktwin.telemetry.scenarios.schema import Files, ScenarioFile
from racktwin.twin import Site, check
from racktwin.twin.physics.time_units import DAY_S
from racktwin.twin.planning.building import server_with
from racktwin.twin.planning.prices import Prices

_FLAGS = ("jobs", "load", "it_load", "weather", "carbon", "price", "telemetry", "start", "days", "tz")
_FILES = (*SERIES, "carbon_forecast", "telemetry", "solar")
_IN_FOLDERS = ("policy.json", "weights.safetensors", "series.parquet")
_YEAR_DAYS = 365.0


@dataclass(frozen=True)
class SweepCase:
    """A case whose paths name entries of `files`."""

    spec: ScenarioFile
    sites: list[Site]
    policies: list[str]
    seed: int
    step_s: float
    prices: Prices
    years: float
    files: dict[str, bytes]

    @property
    def key(self) -> str:
        """Return a hash of all that decides the result. A file's name here holds the hash of its content."""
        tables = [model.model_dump(mode="json") for model in (self.spec, *self.sites, self.prices)]
        text = json.dumps([__version__, tables, self.policies, self.seed, self.step_s, self.years], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:24]


@dataclass
class Packer:
    """Packs cases of one source, and reads each file once."""

    source: str | Path | Site
    inputs: Mapping[str, Any]
    usual: Mapping[str, Any]
    """The `seed`, `policy` and `step` of cases that set none."""
    prices: Prices
    years: float
    _read: dict[Path, tuple[str, dict[str, bytes]]] = field(default_factory=dict)

    def _packed(self, path: Path, files: dict[str, bytes]) -> str:
        if path not in self._read:
            inside = [name for name in _IN_FOLDERS if (path / name).is_file()] if path.is_dir() else [""]
            try:
                check_size(path, sum((path / name).stat().st_size for name in inside))
                content = {name: (path / name).read_bytes() for name in inside}
            except OSError as error:
                raise InputError(f"{path}: {error.strerror}.") from None
            home = f"{hashlib.sha256(b''.join(content.values())).hexdigest()[:16]}/{path.resolve().name}"
            self._read[path] = home, {f"{home}/{name}".rstrip("/"): raw for name, raw in content.items()}
        files |= self._read[path][1]
        return self._read[path][0]

    def _moved(self, entry: Files, folder: Path, files: dict[str, bytes]) -> Any:
        names = [
            name
            if is_url(name) or name.partition(":")[0] == "synthetic"
            else self._packed(folder / Path(name).expanduser(), files)
            for name in entry.file
        ]
        return entry.model_copy(
            update={"file": names, "map": [f"{k}={v}" for k, v in read_map(entry.map_from(folder))]}
        )

    def _settled(self, keys: dict[str, Any]) -> ResolvedScenario:
        source, flags = str(keys.pop("source")) if "source" in keys else self.source, dict(self.inputs)
        if "climate" in keys:
            if any(flags.get(kind) for kind in SERIES):
                raise ConfigError("climate sets weather, carbon and price. To keep a file, vary the others by name.")
            flags |= dict.fromkeys(SERIES, f"synthetic:{keys.pop('climate')}")
        flags |= {name: keys.pop(name) for name in _FLAGS if name in keys}
        changes = {key: keys.pop(key) for key in list(keys) if key.partition(".")[0] in ScenarioFile.model_fields}
        settings = flags.pop("settings", None) or {}
        if "gpu" in keys:
            server = server_with(str(keys.pop("gpu")), resolve_scenario(source).sites[0])
            keys = {"racks.server": server, "racks.feed_amps": "auto", **keys}
        return resolve_scenario(source, settings={**settings, **keys}, changes=changes, **flags)

    def pack(self, keys: Mapping[str, Any]) -> SweepCase:
        """Return the case that sets these keys."""
        keys = {key: placed(key, value, Path.cwd()) for key, value in {**self.usual, **keys}.items()}
        files: dict[str, bytes] = {}
        seed, policy, step_s = (keys.pop(name) for name in ("seed", "policy", "step"))
        named = [policy] if isinstance(policy, str | Path) else policy
        if not isinstance(seed, int) or not isinstance(step_s, int | float) or not isinstance(named, list | tuple):
            raise ConfigError(
                f"seed is a whole number, step a number and policy a name, not {seed!r}, {step_s!r} and {policy!r}."
            )
        resolved = self._settled(keys)
        spec, folder = resolved.spec, resolved.folder
        entries = [
            entry.model_copy(
                update={kind: self._moved(own, folder, files) for kind in _FILES if (own := getattr(entry, kind))}
            )
            for entry in spec.sites
        ]
        spec = spec.model_copy(update={"sites": entries, "jobs": self._moved(spec.jobs, folder, files)})
        policies = [
            self._packed(Path(one), files) if Path(str(one), "policy.json").exists() else str(one) for one in named
        ]
        return SweepCase(spec, resolved.sites, policies, seed, float(step_s), self.prices, self.years, files)


def run_case(packed: SweepCase) -> dict[str, Any]:
    """Simulate a case, and return its figures."""
    with tempfile.TemporaryDirectory(prefix="racktwin-") as scratch:
        for name, raw in packed.files.items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, name).write_bytes(raw)
        policies = [str(Path(scratch, one)) if f"{one}/policy.json" in packed.files else one for one in packed.policies]
        try:
            scenario = read_inputs(
                ResolvedScenario(packed.spec, packed.sites, Path(scratch)), packed.seed, default_days=_YEAR_DAYS
            )
            runs = run_scenario(scenario, policy=policies, step_s=packed.step_s, seed=packed.seed)
        except RacktwinError as error:
            text = str(error)
            for name in packed.files:
                text = text.replace(str(Path(scratch, name).parent / "_")[:-1], "")
            raise type(error)(text) from None
    summary = combined(runs)
    checks = [check(run.site, weather) for run in runs.values() for weather in (None, run.inputs)]
    faults = [finding["text"] for checked in checks for finding in checked["findings"] if finding["level"] == "fault"]
    figures = {key: value for key, value in summary.items() if isinstance(value, int | float | None) and key != "seed"}
    origins = [origin for run in runs.values() for origin in run.inputs.origins.items()]
    return {
        **figures,
        **on_premises(runs.values(), packed.prices, packed.years),
        "simulated_days": scenario.duration_s / DAY_S,
        "currency": summary["currency"],
        "carbon_basis": summary["carbon_basis"],
        "synthetic": ", ".join(dict.fromkeys(name for name, origin in origins if origin.synthetic)),
        "sound": not faults,
        "warnings": " ".join(dict.fromkeys([*faults, *summary["warnings"]])),
    }
