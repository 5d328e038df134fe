"""The scenario file's schema: sites, the inputs of each, and faults. Paths are relative to the file."""

import datetime as dt
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from racktwin.config import Strict
from racktwin.errors import suggest
from racktwin.twin.site.catalogue import NonNegative, Positive, Share
from racktwin.twin.tariff import Tariff

FORMAT = 1


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _long_form(value: Any) -> Any:
    return {"file": value} if isinstance(value, str | list) else value


def _as_text(value: Any) -> Any:
    return value.isoformat() if isinstance(value, dt.date) else value


Names = Annotated[list[str], BeforeValidator(_listed)]
Time = Annotated[str, BeforeValidator(_as_text)]


class Files(Strict):
    """One input. A file name, or a list of them, may stand for the whole table."""

    file: Names = Field(default_factory=list)
    """Files, URLs, or "synthetic:REGION"; a time or a job that stands in two is taken once."""
    tz: str | None = None
    """Zone of times that state none."""
    map: Annotated[list[str] | dict[str, str], BeforeValidator(_listed)] = Field(default_factory=list)
    """Column names, as for `--map`."""
    bucket: str | None = None
    """With this, a URL is an InfluxDB server. Without it, a URL is Prometheus or a file."""
    token_env: str | None = None
    """The environment variable that holds the URL's token."""
    token_url: Annotated[str, Field(pattern=r"^https?://")] | None = None
    """Where to log in for a fresh token before each read. `token_env` then holds USER:PASSWORD."""
    token_header: Annotated[str, Field(pattern=r"^[A-Za-z0-9-]+$")] = "Authorization"
    """The header that carries it; `Authorization` gets "Bearer" before it."""

    @model_validator(mode="after")
    def _can_log_in(self) -> Self:
        if self.token_url and not self.token_env:
            raise ValueError("token_url needs token_env: the variable that holds USER:PASSWORD.")
        return self

    def map_from(self, folder: Path) -> list[str] | dict[str, str]:
        """Return the map, with the files that it names found from a folder."""
        return self.map if isinstance(self.map, dict) else [m if "=" in m else str(folder / m) for m in self.map]


class Jobs(Files):
    """The job trace, shared out among the sites."""

    load: Annotated[float, Field(gt=0, le=5)] | None = None
    """Loop, thin or repeat jobs until offered GPU-hours are this share of capacity."""
    longest_hours: Positive | None = None
    """Cut longer jobs to this. The placement task cuts at 72 unless told otherwise."""
    as_recorded: bool = False
    """Start each job when it really started, for its recorded time."""
    infer_workloads: bool | None = None
    """Give jobs without a workload one by their kind or size. The dispatch task does unless told otherwise."""
    flexible_minutes: NonNegative = 30
    """A job without a deadline is flexible if it lasts this long and is not inference."""
    flexible_wait_hours: Annotated[float, Field(ge=0, le=168)] = 24
    """How long a flexible job may be held back."""


class Inference(Strict):
    """Demand that must be served, beside the jobs."""

    mean_gpus: NonNegative
    """Mean demand over all sites, in GPUs of each site's first type."""
    hourly: Annotated[list[Positive], Field(min_length=24, max_length=24)] | None = None
    """Its shape by UTC hour; by default a synthetic one."""


class ScheduledFault(Strict):
    """A failure or a maintenance."""

    fail: Names
    """Units, as for `racktwin drill --fail`."""
    at: Time
    """When they go out."""
    minutes: Positive | None = None
    """For how long; by default until the run ends."""
    site: str | None = None
    """By default every site."""


class PowerLimit(Strict):
    """The most that a site may draw from the grid for a while. Controllers hear of it an hour ahead."""

    kw: Positive | None = None
    """The limit."""
    share: Annotated[float, Field(gt=0, le=1)] | None = None
    """Or this share of what the site draws then when it is left alone: 0.75 is a request to shed a quarter."""
    at: Time
    """When it begins."""
    minutes: Positive | None = None
    """For how long; by default until the run ends."""
    every_hours: Annotated[float, Field(ge=1)] | None = None
    """Repeat it, until the run ends."""
    chance: Share = 1
    """That it comes, each time; drawn from the run's seed."""
    spread_hours: Annotated[int, Field(ge=0, le=8760)] = 0
    """Each time it begins up to so many whole hours later, by chance."""
    site: str | None = None
    """By default every site."""

    @model_validator(mode="after")
    def _one_size(self) -> Self:
        if (self.kw is None) == (self.share is None):
            raise ValueError("give either kw or share.")
        return self


class Solar(Files):
    """A solar plant's power, or its energy by interval. The site's `solar_kw` scales it to another size."""

    rated_kw: Positive
    """The rating of the plant that the file is of."""


class Links(Strict):
    """The network between the sites, which the placement task uses. The defaults are assumptions."""

    gb_per_s: Positive = 1.25
    """Speed at which a job's `data_gb` moves."""
    kwh_per_gb: NonNegative = 0.01
    """Energy of moving it, at the mean carbon intensity of the two sites."""
    latency_ms: NonNegative = 60
    """Between two sites that state no latency of their own."""
    inference_latency_ms: NonNegative = 20
    """An inference job without a `max_latency_ms` runs this near to its own site."""


class Service(Strict):
    """How `racktwin serve` keeps its inputs fresh."""

    refresh_minutes: Annotated[float, Field(ge=0.001, le=1440)] = 5
    """Time between reads of each input. After a failure it doubles, up to 16 times this."""
    stale_hours: Annotated[float, Field(ge=1, le=168)] = 3
    """An input whose last value is older than this is stale, and jobs that depend on it run at once."""
    timeout_s: Annotated[float, Field(gt=0, le=600)] = 20
    """For a URL."""
    failure_model: str | None = None
    """The folder that `racktwin failures train` wrote. Without one, devices are ranked as anomalies."""
    dispatch_policy: str | None = None
    """The folder that `racktwin train dispatch` wrote, for advice on queues. By default the shipped policy."""


Input = Annotated[Files, BeforeValidator(_long_form)]


class SiteEntry(Strict):
    """A site and its surroundings."""

    name: str | None = None
    """By default the site's own."""
    site: str
    """A preset or a site file."""
    set: dict[str, Any] = Field(default_factory=dict)
    """Changes to it, by dotted key, as for `--set`."""
    weather: Input = Files()
    carbon: Input = Files()
    carbon_forecast: Input = Files()
    """A provider's forecast for the service; or an archive of them, which simulations use too."""
    price: Input = Files()
    tariff: Tariff | None = None
    solar: Solar | None = None
    telemetry: Input = Files()
    """Measurements that give the period, the weather and, without jobs, the load."""
    latency_ms: dict[str, NonNegative] = Field(default_factory=dict)
    """To other sites by name, in both directions."""
    slurm_cluster: Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$")] | None = None
    """Its name for `sbatch --clusters`, in the service's advice."""
    nodes: str | None = None
    """A shell pattern for the names of its Kubernetes nodes, such as "fra-*"."""


class ScenarioFile(Strict):
    """What to run."""

    format: int = FORMAT
    """Version of this file's format."""
    start: Time | None = None
    """In UTC, unless it has an offset."""
    days: Annotated[float, Field(gt=0, le=11_000)] | None = None
    """Length of the run."""
    it_load: Share | None = None
    """Hold every GPU at this share of its range, in place of jobs."""
    jobs: Annotated[Jobs, BeforeValidator(_long_form)] = Jobs()
    inference: Inference | None = None
    sites: Annotated[list[SiteEntry], Field(min_length=1, max_length=100)]
    links: Links = Links()
    service: Service = Service()
    faults: list[ScheduledFault] = Field(default_factory=list)
    power_limits: list[PowerLimit] = Field(default_factory=list)

    @model_validator(mode="after")
    def _names_resolve(self) -> Self:
        names = [site.name or site.site for site in self.sites]
        if len(set(names)) < len(names):
            raise ValueError("two sites have the same name. Give each a name of its own.")
        named: dict[str, list[Any]] = {
            "a fault": [fault.site for fault in self.faults],
            "a power limit": [limit.site for limit in self.power_limits],
            "a latency": [other for site in self.sites for other in site.latency_ms],
        }
        for what, sites in named.items():
            for site in sites:
                if site is not None and site not in names:
                    raise ValueError(f"{what} names no known site: {site!r}. {suggest(site, names)}")
        return self
