"""Copies of a site with one feature taken out."""

from racktwin.twin.site.schema import Battery, Site


def on_grid_alone(site: Site) -> Site:
    """Return a site without its battery and its solar plant."""
    return site.model_copy(update={"battery": Battery(), "solar_kw": 0.0})


def without_failures(site: Site) -> Site:
    """Return a site whose servers and plant never fail by chance."""
    return site.model_copy(update={"faults": site.faults.model_copy(update={"servers": False, "plant": False})})
