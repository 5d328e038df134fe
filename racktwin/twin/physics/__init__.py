"""The model's equations: small pure functions, usable from Python and from kernels alike."""
