"""Forecasts of carbon, prices, weather and demand, made from their own past."""
