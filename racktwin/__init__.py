"""Racktwin: a digital twin and AI-ops controller for GPU data centers."""

__version__ = "0.1.0"
