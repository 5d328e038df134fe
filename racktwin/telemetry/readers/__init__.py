"""From a file to a frame: one module for each format. `detect.read` picks the one that fits."""
