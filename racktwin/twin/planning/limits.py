"""The limits that a plan runs into."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from racktwin.errors import ConfigError


@dataclass(frozen=True)
class Limit:
    """How much of something a plan needs, how much there is, and what would relieve it."""

    kind: Literal["power", "cooling", "space", "memory", "network"]
    what: str
    needed: float
    available: float
    unit: str
    remedy: str
    of_rack: bool = False
    """It bounds how dense a rack is, and not how large the site."""

    @property
    def share(self) -> float:
        return self.needed / self.available

    @property
    def holds(self) -> bool:
        return self.share <= 1.0 + 1e-9

    def described(self) -> dict[str, Any]:
        return asdict(self) | {"share": self.share}

    def __str__(self) -> str:
        needed, available = (f"{n:,.0f}" if n >= 100 else f"{n:.3g}" for n in (self.needed, self.available))
        return f"{self.what} would be {needed} {self.unit}, and the limit is {available}. {self.remedy}"


def enforce(limits: list[Limit], lead: str = "This cannot be built") -> None:
    """Refuse a plan that is over any limit, and name each."""
    if over := [limit for limit in limits if not limit.holds]:
        raise ConfigError("\n".join(f"{lead}. The {limit.kind} limit stops it: {limit}" for limit in over))
