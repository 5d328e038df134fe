"""A period of a server's telemetry as a Parquet file, written whole or not at all, in little memory."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import feather

from racktwin.progress import Progress
from racktwin.storage import staged
from racktwin.telemetry.measured.coverage import Coverage
from racktwin.telemetry.pulling.puller import Puller, period
from racktwin.telemetry.readers.parsing.parquet import FORMAT_KEY, PULLED_FORMAT


def to_parquet(puller: Puller, out: Path, start: Any, days: float | None, progress: Progress | None) -> dict[str, Any]:
    """Write the file, and return the devices, channels and gaps that were found."""
    (first, days), gatherer, coverage, parts = period(start, days), puller.gatherer, Coverage(), list[Path]()
    with staged(out.parent) as scratch:
        # The channels are known only at the end, so windows wait on disk until then.
        for frame in puller.frames(first, days, progress):
            coverage.add(frame)
            parts.append(scratch / f"{len(parts)}.part")
            feather.write_feather(frame, parts[-1], "lz4")
        gatherer.mapping.check_taken(puller.where, puller.offered)
        account = coverage.summary()
        names = ["time", *["device"] * bool(account["devices"]), *sorted(coverage.readings)]
        types = {"time": pa.timestamp("us", "UTC"), "device": pa.large_string()}
        about = {FORMAT_KEY: str(PULLED_FORMAT)} | gatherer.mapping.tenancy.as_metadata()
        schema = pa.schema([(name, types.get(name, pa.float64())) for name in names], about)
        with pq.ParquetWriter(scratch / out.name, schema, use_dictionary=["device"]) as writer:
            for part in parts:
                table = feather.read_table(part)
                columns = [
                    table[f.name].cast(f.type) if f.name in table.column_names else pa.nulls(len(table), f.type)
                    for f in schema
                ]
                writer.write_table(pa.table(columns, schema=schema))
                part.unlink()
    return {
        "out": str(out),
        "start": first.isoformat(),
        "days": days,
        "rows": coverage.rows,
        "layouts": sorted(gatherer.layouts),
        "channels": {name: {"source": gatherer.used[name], "readings": n} for name, n in coverage.readings.items()},
        **account,
        "cleaned": gatherer.cleaned,
        "ignored": sorted(gatherer.ignored),
    }
