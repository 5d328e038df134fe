"""Racktwin: a digital twin and AI-ops controller for GPU data centers."""

__version__ = "0.2.0"
