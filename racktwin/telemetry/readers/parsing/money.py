"""What a price's unit says: its currency, whether it counts hundredths of that, and the energy that it buys."""

import re
import unicodedata
from dataclasses import dataclass

from racktwin.telemetry.readers.parsing.units import plain

_CODES = (
    "usd", "eur", "gbp", "cad", "sgd", "aud", "nzd", "chf", "sek", "nok", "dkk", "isk", "pln", "czk", "huf", "ron",
    "bgn", "uah", "jpy", "cny", "hkd", "twd", "inr", "krw", "myr", "thb", "idr", "brl", "mxn", "clp", "zar", "aed",
)  # fmt: skip
_SIGNS = {
    r"\bUS\$|\$US\b": "usd", r"\b(A|AU)\$": "aud", r"\b(C|CA|Can)\$|\$CAN?\b": "cad", r"\b(S|SG)\$": "sgd",
    r"\bNZ\$": "nzd", r"\bHK\$": "hkd", r"\bNT\$": "twd", r"\bR\$": "brl", r"\b(MX|Mex)\$": "mxn", r"\$": "dollar",
    "₹": "inr", "₩": "krw", "¥": "yen", r"\bGB[pX]\b": "gbp pence", r"\bUSc\b": "usd cent", r"\bZAc\b": "zar cent",
    r"(?i)\beur?o?c(en)?ts?\b|\bct?eur\b": "eur cent",
}  # fmt: skip
_NAMES = {"euro": "eur", "euros": "eur", "pounds": "gbp", "zł": "pln", "kč": "czk", "yuan": "cny", "rmb": "cny"}
_UNSETTLED = (
    "dollar",
    "dollars",
    "kr",
    "kroner",
    "kronor",
    "yen",
    "won",
    "rs",
    "fr",
    "ft",
    "r",
    "lei",
    "pesos",
    "rand",
)
"""Whole units of money that several countries have, or that are written alike."""
_HUNDREDTHS = {
    **dict.fromkeys(("c", "ct", "cts", "cent", "cents", "centimes", "snt", "öre", "øre", "ore", "oere", "sen"), ""),
    **dict.fromkeys(("p", "pence", "penny"), "GBP"),
    **dict.fromkeys(("gr", "grosz", "groszy"), "PLN"),
    **dict.fromkeys(("rappen", "rp"), "CHF"),
    "paise": "INR",
}
"""Each with the currency that it belongs to, if there is only one."""
_PER_MWH = {"wh": 1e6, "kwh": 1e3, "mwh": 1.0, "gwh": 1e-3}
_LABELS = {"price", "prices", "cost", "rate", "tariff", "lmp", "in", "value"}


@dataclass(frozen=True)
class PriceUnit:
    """What one piece of text says. A field is empty where it is silent.

    Attributes:
        currency: Its code, such as EUR.
        dollars: It has a bare $, which is USD unless something else names the currency.
        money: 1 for whole units of money, or 0.01.
        per_mwh: What turns a price for its unit of energy into one for a MWh.
        unknown: A word that stands where the money should.
    """

    currency: str = ""
    dollars: bool = False
    money: float | None = None
    per_mwh: float | None = None
    unknown: str = ""


def price_unit(text: str) -> PriceUnit:
    """Read a unit such as `öre/kWh`, alone or in a column's name."""
    text = unicodedata.normalize("NFKC", text)
    for sign, word in _SIGNS.items():
        text = re.sub(sign, f" {word} ", text)
    pieces = [[_NAMES.get(word, word) for word in plain(piece).split("_")] for piece in re.split(r"[()\[\],;]", text)]
    every = [word for piece in pieces for word in piece]
    piece = next((piece for piece in reversed(pieces) if _PER_MWH.keys() & set(piece)), [])
    at = next((at for at, word in enumerate(piece) if word in _PER_MWH), 0)
    before = [word for word in piece[:at] if word != "per"][-2:]
    # In `CT $/MWh` and `GR EUR/MWh` the first word is a place.
    near = before[-1:] + [word for word in before[:-1] if word in ("c", "cent", "cents", "öre", "øre") or at < 4]
    alone = [other[0] for other in pieces[1:] if len(other) == 1 and other[0] not in ("gr", "ct")] or every[:1] * (
        len(every) == 1
    )
    small = next(
        (word for word in (*near, *alone, *set(every) & {"cent", "cents", "pence"}) if word in _HUNDREDTHS), ""
    )
    if small in ("ct", "gr") and before[-1:] != [small] and f"{small.upper()} " in text:
        small = ""
    code = next((word.upper() for word in (*reversed(before), *every) if word in _CODES), "")
    if not code and (other := re.search(r"\b([A-Z]{3}) ?/ ?[kMK]W[hH]", text)) and other[1].lower() not in _LABELS:
        code = "" if other[1].lower() in _HUNDREDTHS else other[1]
    if small == "rp" and code != "CHF" and "Rp." not in text:
        return PriceUnit(
            code, money=1.0 if code else None, per_mwh=_PER_MWH[piece[at]] if piece else None, unknown="Rp"
        )
    whole = bool(code or set(every) & set(_UNSETTLED))
    named = "/" in text and before and not (small or before[-1] in (*_LABELS, *_CODES, *_UNSETTLED, code.lower()))
    return PriceUnit(
        code or _HUNDREDTHS.get(small, ""),
        bool({"dollar", "dollars"} & set(every)),
        0.01 if small else 1.0 if whole else None,
        _PER_MWH[piece[at]] if piece else None,
        before[-1] if named else "",
    )
