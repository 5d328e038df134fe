"""What a caller asks, and what can be wrong with it."""

import datetime as dt
import math
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from racktwin.errors import RacktwinError

MAX_GPUS, LONGEST_H, LATEST_START_H = 1_000_000, 720, 168
HORIZON_H = 2 * LONGEST_H + LATEST_START_H + 2
"""Bookings lie within this: the latest start, and the longest job on GPUs of half the speed."""


class NotFoundError(RacktwinError):
    """No site or booking has that name."""


class ConflictError(RacktwinError):
    """A request does not suit the present state."""


def _as_written(value: Any) -> Any:
    if isinstance(value, dt.datetime) or (isinstance(value, str) and value[4:5] == "-"):
        return value
    raise ValueError("write a time with its zone, such as 2025-06-01T12:00:00Z")


def _in_range(value: dt.datetime) -> dt.datetime:
    if not 1971 <= value.year <= 2199:
        raise ValueError("the year must lie from 1971 to 2199")
    return value


Time = Annotated[AwareDatetime, Field(strict=False), BeforeValidator(_as_written), AfterValidator(_in_range)]
Name = Annotated[str, Field(min_length=1, max_length=200)]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, use_attribute_docstrings=True)


class Job(Request):
    """A job to get advice on. It needs `gpus` and `duration_h`, its time limit in hours."""

    gpus: Annotated[float, Field(ge=0.001, le=MAX_GPUS)]
    """A whole number, or a fraction of one GPU."""
    duration_h: Annotated[float, Field(ge=1 / 3600, le=LONGEST_H)]
    """The time limit that it needs without a cap: on `gpu_type`, or else on its home site's first type."""
    deadline: Time | None = None
    """When it must have ended. Without one, a job of 30 minutes or more may wait a day, unless it is inference."""
    sites: Annotated[list[Name], Field(min_length=1, max_length=100)] | None = None
    """The sites at which it may run; by default all."""
    home: Name | None = None
    """Where its data is, and where it would run without advice; by default the first allowed site."""
    gpu_type: Name | None = None
    kind: Literal["pretrain", "finetune", "inference"] = "finetune"
    gpu_util: Annotated[float, Field(ge=0, le=1)] = 0.68
    """Its draw, from idle to TDP."""
    data_gb: Annotated[float, Field(ge=0, le=1e9)] = 0
    """What has to be moved if it runs away from home."""
    objective: Literal["carbon", "cost", "energy"] = "carbon"
    max_slowdown: Annotated[float, Field(ge=0, le=1)] = 0.1
    """How much longer a power cap may make it; 0 forbids a cap."""
    book: bool = False
    """Reserve the GPUs."""
    name: Name | None = None

    @field_validator("gpus")
    @classmethod
    def _whole(cls, gpus: float) -> float:
        if gpus > 1 and gpus != math.floor(gpus):
            raise ValueError("more than one GPU must be a whole number")
        return gpus

    def home_among(self, names: list[str]) -> str:
        """Return its home, given the names of all sites."""
        return self.home or (self.sites or names)[0]


@lru_cache(maxsize=256)
def iso(time_s: float) -> str:
    return dt.datetime.fromtimestamp(round(time_s), dt.UTC).isoformat()
