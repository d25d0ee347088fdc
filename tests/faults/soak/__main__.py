"""`make soak`: mixed load on a real gateway while upstreams, clients and the gateway fail."""

import sys
import tempfile
from pathlib import Path

import click
import trio

from tests.faults.soak.running import Plan, Soak


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=1, help="Seeds the faults and the clients' choices.")
@click.option("--kills", default=50, help="How often the gateway is killed with SIGKILL.")
@click.option("--calm", default=330.0, help="Seconds without kills, at the end.")
def main(seed, kills, calm):
    """Run the soak, and exit with 1 if the gateway broke a promise."""
    plan = Plan(
        seed=seed,
        kills=kills,
        life_seconds=3.0,
        calm_seconds=calm,
        session_seconds=30.0,
        retention=60.0,
        pause=2.0,
    )
    with tempfile.TemporaryDirectory() as folder:
        soak = Soak(plan, Path(folder))
        trio.run(soak.run)
    click.echo(soak.report())
    sys.exit(bool(soak.violations))


main()
