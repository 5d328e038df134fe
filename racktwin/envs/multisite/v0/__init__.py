"""The placer of `Placement-v0`, which overbooks. It is kept as released, and nothing else uses it."""
