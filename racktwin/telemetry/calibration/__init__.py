"""Holding the twin against telemetry: replay, its errors, and calibration."""
