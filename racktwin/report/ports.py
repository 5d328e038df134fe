"""The forecast of InfiniBand ports, as sentences and tables."""

from typing import Any

from racktwin.report.tables import Table

_MOST_ROWS = 10
_LABELS = {"last_hour": "persistence of the last hour", "last_reading": "persistence of the last reading"}


def next_hour(forecast: dict[str, Any]) -> tuple[str, Table]:
    ports = forecast["ports"]
    rows = [
        [port["device"], port["direction"], port["time"], f"{port['gbit_per_s']:,.2f}"] for port in ports[:_MOST_ROWS]
    ]
    cut = f" These are the busiest {_MOST_ROWS} of {len(ports):,}; --json has all." * (len(ports) > _MOST_ROWS)
    sentence = f"Mean traffic in the hour after each port's last reading, by {forecast['method']}.{cut}"
    return sentence, Table(["Port", "Direction", "From", "Gbit/s"], rows)


def scores(forecast: dict[str, Any]) -> tuple[str, Table]:
    s = forecast["scores"]
    labels = {"forecast": f"forecast, by {s['method']}", **_LABELS}
    rows = [[label, f"{s[name]['rmse']:,.3f}", f"{s[name]['mae']:,.3f}"] for name, label in labels.items()]
    sentence = (
        f"Errors on the {s['port_hours']:,} port-hours from {s['test_from'][:10]}, whose mean is "
        f"{s['mean_gbit_per_s']:,.2f} Gbit/s. The method was chosen and fitted on the hours before."
    )
    return sentence, Table(["Gbit/s", "RMSE", "MAE"], rows)
