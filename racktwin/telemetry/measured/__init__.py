"""Telemetry: from files and exports in many layouts to one clean frame of `time`, `device` and channels."""
