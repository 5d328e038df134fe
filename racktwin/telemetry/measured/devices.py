"""What names a reading's device, in a table's columns and in a series' tags alike."""

import re
from collections.abc import Iterable

import pandas as pd

from racktwin.errors import InputError
from racktwin.telemetry.measured.mapping import Map
from racktwin.telemetry.readers.parsing.columns import Columns
from racktwin.telemetry.readers.parsing.tables import Table
from racktwin.telemetry.readers.parsing.units import plain
from racktwin.telemetry.readers.parsing.values import as_text, same_spelling

SERIALS = "uuid gpu_uuid serial_number serial_no serial sn"
HOSTS = "hostname host node server rack node_id machine machine_id"
SLOTS = "device device_id index gpu_index gpu gpu_id disk disk_id drive pci_bus_id gpu_bus_id bus_id"
TENANTS = frozenset({
    "gpu_i_id", "gpu_i_profile", "mig_uuid", "vgpu", "pod", "pod_uid", "namespace", "container", "exported_pod",
    "exported_namespace", "exported_container", "pod_name", "pod_namespace", "container_name", "hpc_job", "job_id",
    "job_user", "job_partition", "jobid", "replica", "prometheus_replica",
})  # fmt: skip
"""Labels under which one GPU's reading is repeated: for each MIG slice, pod or job on it, and each copy of a server."""
_NO_PART = re.compile(
    r"(.*_)?(totals?|sum|all|overall|gesamt|min|max|minimum|maximum|peak|avg|average|mean|median|forecast|predicted"
    r"|actual|measured|simulated|estimated?|budget|plan|planned|limit|setpoint|raw|corrected)(_.*)?"
)
_VERSIONS = re.compile(r"(.*_)?(stat|statistic|aggregat[a-z]*|scenario|version|revision|sequence|run|units?_of_[a-z]+)")


def first_column(table: Table, names: str) -> str | None:
    """Return the table's column for the first of these names that it has."""
    spelled = {plain(column): column for column in reversed(table.cells.columns)}
    return next((spelled[name] for name in names.split() if name in spelled), None)


def joined(labels: Iterable[pd.Series]) -> pd.Series:
    """Return names such as `node1/0` from their parts."""
    first, *rest = (same_spelling(label).astype("str") for label in labels)
    return first.str.cat(rest, sep="/").str.strip("/") if rest else first


def device_names(table: Table, mapping: Map) -> tuple[list[str], pd.Series] | None:
    """Return the columns that name a row's device, by the map or by their usual names, and the devices' names."""
    for text in mapping.sources("device"):
        found = [Columns(table).matching(part.strip()) for part in text.split("+")]
        if all(found):
            mapping.taken.add(("device", text))
            return [names[0] for names in found], joined(table.cells[names[0]] for names in found)
    whole = first_column(table, SERIALS)
    parts = [part for names in (HOSTS, SLOTS) if (part := first_column(table, names))]
    columns = [whole] if whole and (not parts or as_text(table.cells[whole]).nunique() > 1) else parts
    if mapping.sources("device") or not columns:
        return None
    return columns, joined(table.cells[column] for column in columns)


def is_whole(labels: Iterable[str]) -> bool:
    """Say whether these labels name a device by a number that no other has."""
    return any(plain(label) in SERIALS.split() for label in labels)


def has_slot(labels: Iterable[str]) -> bool:
    """Say whether these labels tell apart the devices of one host."""
    return any(plain(label) in SLOTS.split() for label in labels)


def check_parts(labels: pd.DataFrame, where: object, remedy: str) -> None:
    """Refuse series that are no separate devices, such as phases beside their total. Devices' power is added up."""
    for label, cells in labels.items():
        values = [str(value) for value in cells.unique()]
        odd = [value for value in values if _NO_PART.fullmatch(plain(value))]
        if len(values) > 1 and (odd or _VERSIONS.fullmatch(plain(str(label)))):
            raise InputError(
                f"{where}: {label!r} tells apart series that may not add up ({', '.join((odd + values)[:5])}). "
                f"Choose among them with {remedy}, or if each is a device say --map device={label!r}."
            )
