"""Units by their spellings."""

import re
import unicodedata
from collections.abc import Mapping

Units = Mapping[str, tuple[float, float]]
"""For each spelling of a unit, the scale and then the offset that lead to Racktwin's own."""

CELSIUS: Units = {
    **dict.fromkeys(("c", "degc", "deg_c", "celsius", "degrees_c"), (1.0, 0.0)),
    **dict.fromkeys(("f", "degf", "deg_f", "fahrenheit", "degrees_f"), (5 / 9, -160 / 9)),
    **dict.fromkeys(("k", "kelvin"), (1.0, -273.15)),
}
SECONDS: Units = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), (1.0, 0.0)),
    **dict.fromkeys(("min", "mins", "minutes"), (60.0, 0.0)),
    **dict.fromkeys(("h", "hr", "hrs", "hours"), (3600.0, 0.0)),
    **dict.fromkeys(("d", "days"), (86400.0, 0.0)),
    "ms": (0.001, 0.0),
    "us": (1e-6, 0.0),
    "ns": (1e-9, 0.0),
}
SHARE: Units = {**dict.fromkeys(("percent", "pct"), (0.01, 0.0)), **dict.fromkeys(("share", "fraction"), (1.0, 0.0))}
PASCAL: Units = {
    "pa": (1.0, 0.0),
    "hpa": (100.0, 0.0),
    "mbar": (100.0, 0.0),
    "kpa": (1e3, 0.0),
    "inhg": (3386.39, 0.0),
    "in": (3386.39, 0.0),
}
KILOWATTS: Units = {
    **dict.fromkeys(("kw", "kilowatts"), (1.0, 0.0)),
    **dict.fromkeys(("w", "watt", "watts"), (0.001, 0.0)),
    **dict.fromkeys(("mw", "megawatts"), (1000.0, 0.0)),
    **dict.fromkeys(("rt", "tr", "ton", "tons"), (3.516853, 0.0)),
    "btu_per_h": (0.000293071, 0.0),
}
WATTS: Units = {"kw": (1000.0, 0.0), **dict.fromkeys(("w", "watt", "watts"), (1.0, 0.0)), "mw": (0.001, 0.0)}
"""For one device, mW is what NVML reports, and a megawatt is out of the question."""
JOULES: Units = {"j": (1.0, 0.0), "mj": (0.001, 0.0), "wh": (3600.0, 0.0), "kwh": (3.6e6, 0.0)}


def plain(name: str) -> str:
    """Return a name in lower case with single underscores, so that spellings compare equal."""
    name = unicodedata.normalize("NFKC", name).lower().replace("%", " percent ").replace("/", " per ")
    for sign, word in (("€", " eur "), ("£", " gbp "), ("$", " usd "), ("¢", " cent ")):
        name = name.replace(sign, word)
    return re.sub(r"[\W_]+", "_", name).strip("_")
