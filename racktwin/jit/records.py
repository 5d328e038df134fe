"""Records."""

from typing import Any

Record = Any
"""One element of a NumPy record array; kernels read its fields as attributes."""
