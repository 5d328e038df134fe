"""What telemetry says besides its readings: in which server each device sits, and which job held it when."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from racktwin.telemetry.readers.parsing.units import plain

JOB_LABELS = ("hpc_job", "job_id", "jobid", "exported_pod", "pod", "pod_name")
"""dcgm-exporter's, and AMD's. Prometheus puts `exported_` before a pod's label where the exporter's own pod has it."""
NAMESPACE_LABELS = ("exported_namespace", "namespace", "pod_namespace")
_HOST_LABELS = ("Hostname", "hostname", "host", "node", "instance")
_KEY = "racktwin_tenancy"
_GAP_STEPS = 2.5

Span = tuple[str, str, int, int]
"""A device, a job, and the times in microseconds of the first and the last reading that names the two together."""


def job_label(labels: Mapping[str, str]) -> str:
    """Return the job, or the `namespace/pod`, that a series' labels name; or ''."""
    spelled = {plain(key): value for key, value in labels.items()}
    job = next((spelled[key] for key in JOB_LABELS if spelled.get(key)), "")
    if "dcgm-exporter" in job or not job:
        return ""
    namespace = next((spelled[key] for key in NAMESPACE_LABELS if spelled.get(key)), "")
    return f"{namespace}/{job}" if namespace and not job.isdecimal() else job


def host_label(labels: Mapping[str, str]) -> str:
    """Return the server that a series' labels name, without an exporter's port, or ''."""
    host = next((labels[key] for key in _HOST_LABELS if labels.get(key)), "")
    name, colon, port = host.rpartition(":")
    return name if colon and port.isdecimal() else host


def short_name(host: str) -> str:
    """Return a server's name as Slurm has it: without its domain, and in lower case."""
    return host.lower() if host.replace(".", "").isdecimal() else host.partition(".")[0].lower()


@dataclass
class Tenancy:
    """The server of each device, and the spans in which jobs held devices, as the readers come upon them."""

    hosts: dict[str, str] = field(default_factory=dict)
    spans: list[Span] = field(default_factory=list)

    def note(self, device: str, job: str, times_us: ArrayLike) -> None:
        """Take the times of readings that carry a job's label. A pause parts them, since a pod's name can return."""
        times = np.unique(np.asarray(times_us, np.int64))
        steps = np.diff(times)
        cuts = np.flatnonzero(steps > _GAP_STEPS * np.median(steps)) + 1 if len(steps) else steps
        self.spans += [(device, job, int(run[0]), int(run[-1])) for run in np.split(times, cuts) if len(run)]

    def note_rows(self, times: pd.Series, devices: pd.Series, labels: pd.DataFrame) -> None:
        """Take a table's rows, with the text of its columns that may name a job."""
        known = times.notna()
        for (device, *values), own in times[known].astype("int64").groupby([devices, *map(labels.get, labels)]):
            if job := job_label(dict(zip(labels, values, strict=True))):
                self.note(device, job, own)

    def hosts_of(self, devices: pd.Series) -> pd.Series:
        """Return each device's server, as `short_name` spells it: from its labels, or else from its own name."""
        names = devices.unique()
        return devices.map({name: short_name(self.hosts.get(name) or name.partition("/")[0]) for name in names})

    def add(self, other: "Tenancy") -> None:
        self.hosts |= other.hosts
        self.spans += other.spans

    def as_metadata(self) -> dict[str, str]:
        """Return it for a Parquet file's metadata, so that the file's columns stay those of the readings."""
        return {_KEY: json.dumps({"hosts": self.hosts, "spans": self.spans})} if self.hosts or self.spans else {}

    @classmethod
    def from_metadata(cls, metadata: Mapping[bytes, bytes]) -> "Tenancy":
        stored = json.loads(metadata.get(_KEY.encode(), '{"hosts": {}, "spans": []}'))
        spans = [(str(device), str(job), int(first), int(last)) for device, job, first, last in stored["spans"]]
        return cls({str(device): str(host) for device, host in dict(stored["hosts"]).items()}, spans)
