"""A site's inputs, read again and again. One that fails keeps its last values, and is tried less and less often."""

import contextlib
import hashlib
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from racktwin.config import validated
from racktwin.errors import ConfigError, InputError, RacktwinError
from racktwin.storage import staged
from racktwin.telemetry.forecasting.issued import IssuedForecasts
from racktwin.telemetry.forecasting.rolling import AHEAD_H
from racktwin.telemetry.live.series import HOUR_S, Series
from racktwin.telemetry.loader import is_url, join_readings
from racktwin.telemetry.measured.cleaning import clean
from racktwin.telemetry.measured.mapping import Map
from racktwin.telemetry.pulling.retries import ServerError
from racktwin.telemetry.readers.parsing.columns import read_map
from racktwin.telemetry.readers.result import Reading
from racktwin.telemetry.scenarios import synthetic
from racktwin.telemetry.scenarios.align import repeated_each_year
from racktwin.telemetry.scenarios.carbon_forecast import read_archive, read_present
from racktwin.telemetry.scenarios.remote import read_input, read_measurements, shown
from racktwin.telemetry.scenarios.resolve import SERIES, scenario_table
from racktwin.telemetry.scenarios.schema import Files, ScenarioFile, Service, SiteEntry
from racktwin.telemetry.scenarios.sources import GENERATORS, Source
from racktwin.twin import Site, load_site
from racktwin.twin.site.files import locate

_MOST_DOUBLINGS, _REFIT_H = 4, 24 * 30
_LONGEST_WAIT_S = 86_400.0
_FIRST_DAYS, _LATER_DAYS, _TELEMETRY_DAYS = 90.0, 3.0, 9.0


def moment(time_s: float) -> pd.Timestamp:
    return pd.Timestamp(time_s, unit="s", tz="UTC").round("us").as_unit("us")


class Feed(ABC):
    """One input. `refresh` never raises: `error` says what went wrong the last time."""

    def __init__(self, kind: str, files: Files, folder: Path, settings: Service) -> None:
        self.kind, self.files, self.folder, self.settings = kind, files, folder, settings
        self.remote = any(map(is_url, files.file))
        self.synthetic = kind != "telemetry" and all(name.partition(":")[0] == "synthetic" for name in files.file)
        self.name = ", ".join(map(shown, files.file)) or f"synthetic:{synthetic.DEFAULT_REGION}"
        self.error: str | None = None
        self.failures, self.version, self._due_s, self._stamp = 0, 0, 0.0, None

    def _changed(self, now_s: float) -> Any:
        """Return what differs whenever reading again could give something new."""
        if self.remote:
            return time.monotonic()
        paths = [self.folder / Path(name).expanduser() for name in self.files.file if not self.synthetic]
        return [(path.stat().st_mtime_ns, path.stat().st_size) for path in paths], now_s // (HOUR_S * _REFIT_H)

    @abstractmethod
    def _read(self, now_s: float) -> None: ...

    def refresh(self, now_s: float, at_once: bool = False) -> None:
        if time.monotonic() < self._due_s and not at_once:
            return
        asked_s = 0.0
        try:
            if (stamp := self._changed(now_s)) != self._stamp:
                self._read(now_s)
                self._stamp, self.version = stamp, self.version + 1
            self.error, self.failures = None, 0
        except Exception as error:  # whatever a source sends, the service goes on
            said = f"{error.filename}: {error.strerror}." if isinstance(error, OSError) else f"{self.name}: {error!r}"
            self.error, self.failures = str(error) if isinstance(error, RacktwinError) else said, self.failures + 1
            asked_s = min(error.wait_s, _LONGEST_WAIT_S) if isinstance(error, ServerError) else 0.0
        usual_s = 60.0 * self.settings.refresh_minutes * 2 ** min(self.failures, _MOST_DOUBLINGS)
        self._due_s = time.monotonic() + max(usual_s, asked_s)

    @abstractmethod
    def latest_s(self, now_s: float) -> float | None:
        """Return the time up to which it is known."""

    def is_stale(self, now_s: float) -> bool:
        latest_s = self.latest_s(now_s)
        return latest_s is None or abs(now_s - latest_s) > HOUR_S * self.settings.stale_hours

    def described(self, now_s: float) -> dict[str, Any]:
        latest_s = self.latest_s(now_s)
        return {
            "source": self.name,
            "synthetic": self.synthetic,
            "latest": None if latest_s is None else moment(latest_s).isoformat(),
            "stale": self.is_stale(now_s),
            "error": self.error,
        }


class SeriesFeed(Feed):
    """Weather, carbon or prices. What a URL gives is added to what it gave before, and kept in `cache`."""

    def __init__(self, kind: str, files: Files, folder: Path, settings: Service, cache: Path | None) -> None:
        super().__init__(kind, files, folder, settings)
        self.series: dict[str, Series] = {}
        self.unit: str | None = None
        """The currency, or the carbon basis."""
        key = hashlib.sha256(f"{kind} {files.model_dump_json()}".encode()).hexdigest()[:16]
        self._cache = cache / f"{key}.parquet" if cache and self.remote else None
        self._frame: pd.DataFrame | None = None

    def _take(self, frame: pd.DataFrame, now_s: float) -> None:
        for name in frame.columns.drop("time"):
            if frame[name].isna().all():
                raise InputError(f"{self.name}: it has no {name}. For weather without humidity, map humidity = '60'.")
            if frame["time"][frame[name].notna()].min() > moment(now_s):
                raise InputError(f"{self.name}: it begins after {moment(now_s):%Y-%m-%d %H:%M}. Serve a later time.")
        by_time = frame.set_index("time")
        self.series = {name: Series(by_time[name], int(now_s // HOUR_S)) for name in by_time}
        self._frame, self.unit = frame, frame.attrs["unit"]

    def restore(self, now_s: float) -> None:
        """Take what an earlier run of the service had fetched."""
        if self._cache:
            with contextlib.suppress(OSError, ValueError, KeyError):
                self._take(pd.read_parquet(self._cache), now_s)

    def _read(self, now_s: float) -> None:
        now, year = moment(now_s), pd.Timedelta(days=400)
        days = min((now_s - (self.latest_s(now_s) or 0.0)) / 86_400 + _LATER_DAYS, _FIRST_DAYS)
        source = Source.open(self.kind, self.files, self.folder, end=now, days=days, timeout_s=self.settings.timeout_s)
        if not source.readings:
            frame = GENERATORS[self.kind](now - year, now + year / 4, 0, source.region)
            unit = synthetic.region(source.region).currency if self.kind == "price" else "life-cycle average"
        elif source.readings[0].relative:
            raise InputError(f"{self.name}: its times count from an unknown start, so they say nothing of now.")
        else:
            first = source.readings[0]
            frame = repeated_each_year(source.frame, now - year, now) if first.typical_year else source.frame
            unit = (first.currency if self.kind == "price" else first.carbon_basis) or "unstated"
        if self.remote and self._frame is not None:
            frame = pd.concat([self._frame, frame]).drop_duplicates("time", keep="last").sort_values("time")
            frame = frame[frame["time"] >= min(now - year, frame["time"].max())].reset_index(drop=True)
            if frame.equals(self._frame):
                return
        frame.attrs = {"unit": unit}
        self._take(frame, now_s)
        if self._cache:
            with staged(self._cache.parent) as scratch:
                frame.to_parquet(scratch / self._cache.name, index=False)

    def latest_s(self, now_s: float) -> float | None:
        return min(((one.latest_h(int(now_s // HOUR_S)) + 1) * HOUR_S for one in self.series.values()), default=None)


class ForecastFeed(Feed):
    """A provider's forecast of the carbon that `measured` gives. It is stale once it does not reach past now."""

    issued: IssuedForecasts | None = None

    def __init__(self, files: Files, folder: Path, settings: Service, measured: SeriesFeed) -> None:
        super().__init__("carbon_forecast", files, folder, settings)
        self._measured = measured

    def _read(self, now_s: float) -> None:
        files, ahead = self.files, moment(now_s + HOUR_S * AHEAD_H)
        remote = {"end": ahead, "days": AHEAD_H / 24 + 1, "timeout_s": self.settings.timeout_s}
        self.issued = read_archive(files, self.folder) or read_present(
            files, self.folder, self._measured.unit, **remote
        )

    def latest_s(self, now_s: float) -> float | None:
        return self.issued.until_s(now_s) if self.issued else None

    def is_stale(self, now_s: float) -> bool:
        return (self.latest_s(now_s) or now_s) <= now_s


class TelemetryFeed(Feed):
    """A site's measurements. `hosts` says in which server each device sits."""

    reading: Reading | None = None
    hosts: dict[str, str] = {}

    def _read(self, now_s: float) -> None:
        mapping, files = Map(read_map(self.files.map_from(self.folder)), others=True), self.files
        if self.remote:
            period = moment(now_s), _TELEMETRY_DAYS, self.settings.timeout_s
            each = [read_input(name, self.kind, files, self.folder, *period, mapping) for name in files.file]
            reading = clean(join_readings(each, mapping), mapping.setting("repeats")).finish() if each[1:] else each[0]
        else:
            reading = read_measurements(files, self.folder, mapping)
        self.reading, self.hosts = reading, mapping.tenancy.hosts

    def until(self, now_s: float) -> pd.DataFrame:
        """Return the readings up to a time."""
        frame = self.reading.frame if self.reading else pd.DataFrame({"time": pd.to_datetime([], utc=True)})
        return frame.iloc[: frame["time"].searchsorted(moment(now_s).ceil("s"), "right")]

    def latest_s(self, now_s: float) -> float | None:
        times = self.until(now_s)["time"]
        return times.iloc[-1].timestamp() if len(times) else None


@dataclass(frozen=True, eq=False)
class LiveSite:
    name: str
    site: Site
    entry: SiteEntry
    inputs: dict[str, SeriesFeed]
    telemetry: TelemetryFeed | None
    forecast: ForecastFeed | None

    @property
    def feeds(self) -> list[Feed]:
        return [*self.inputs.values(), *filter(None, (self.forecast, self.telemetry))]


def open_live(source: str | Path, now_s: float, cache: Path | None = None) -> tuple[ScenarioFile, Path, list[LiveSite]]:
    """Return a scenario, its folder and its sites, with every input read once. Its jobs and dates are not used."""
    table, folder = scenario_table(source)
    spec, sites = validated(ScenarioFile, table, source), []
    for entry in spec.sites:
        site = load_site(locate(entry.site, folder), entry.set)
        inputs = {kind: SeriesFeed(kind, getattr(entry, kind), folder, spec.service, cache) for kind in SERIES}
        telemetry = TelemetryFeed("telemetry", entry.telemetry, folder, spec.service) if entry.telemetry.file else None
        provider = entry.carbon_forecast
        forecast = ForecastFeed(provider, folder, spec.service, inputs["carbon"]) if provider.file else None
        name = entry.name or (site.name if len(spec.sites) == 1 else entry.site)
        sites.append(LiveSite(name, site, entry, inputs, telemetry, forecast))
        for feed in inputs.values():
            feed.restore(now_s)
        for one in sites[-1].feeds:
            one.refresh(now_s)
            if one.error and not (one.remote and (one in (telemetry, forecast) or one.latest_s(now_s))):
                raise InputError(one.error)
    if len(bases := {site.inputs["carbon"].unit for site in sites} - {"unstated"}) > 1:
        raise ConfigError(
            f"Advice compares carbon between sites, so it needs one basis, not {' and '.join(sorted(map(str, bases)))}."
        )
    return spec, folder, sites
