"""Inputs that keep changing while a service runs, and their forecasts from the present on."""
