"""Several twins, and the placer that sends jobs to them."""
