"""`python -m racktwin`."""

from racktwin.cli import main

main()
