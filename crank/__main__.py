"""`python -m crank`."""

from crank.cli import main

main(prog_name="crank")
