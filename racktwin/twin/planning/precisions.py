"""Number formats: their size, and how fast an accelerator computes in them."""

from racktwin.errors import ConfigError
from racktwin.twin.site.catalogue import Accelerator

BYTES = {"bf16": 2.0, "fp16": 2.0, "fp8": 1.0, "int8": 1.0, "fp4": 0.5, "int4": 0.5}


def peak_flop_per_s(gpu: Accelerator, precision: str) -> float:
    """Return the dense rate. `int4` packs the weights only, and computes in 16 bits."""
    rates: dict[str, float] = dict.fromkeys(("bf16", "fp16", "int4"), gpu.tflops)
    rates.update(gpu.tflops_at.items())
    if precision not in rates:
        raise ConfigError(f"The catalogue gives this accelerator no {precision} rate. It has: {', '.join(rates)}.")
    return 1e12 * rates[precision]
