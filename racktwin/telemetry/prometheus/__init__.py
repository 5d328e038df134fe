"""Prometheus, VictoriaMetrics, and whatever else has Prometheus's HTTP API."""
