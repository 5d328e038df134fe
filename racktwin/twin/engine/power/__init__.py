"""The power chain: its losses, transfer switches, generators, UPS batteries and overloads."""
