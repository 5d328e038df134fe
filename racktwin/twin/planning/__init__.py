"""Sizing a site from its workload, and what it costs to own. `racktwin.studies` runs plans on the twin."""
