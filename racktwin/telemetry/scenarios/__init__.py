"""From a scenario file, flags and input files to sites that are ready to run."""
