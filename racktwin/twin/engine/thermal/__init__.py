"""Temperatures and cooling power of servers, halls and plant. `solver` is the way in."""
