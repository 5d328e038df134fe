"""The health of the twin's GPUs: the telemetry that they emit before they fail, and what maintenance can do."""
