"""`crank init`."""

from importlib.resources import files
from pathlib import Path

import click

from crank.cli.common import Refusal, workspace_options
from crank.workspace.files import MAIN_FILE, main_files


@click.command("init")
@workspace_options
def command(workspace: Path, store: str | None) -> None:
    """Write a commented crank.yaml to start from. An existing one is left as it is."""
    path = workspace / MAIN_FILE
    try:
        workspace.mkdir(parents=True, exist_ok=True)
        if existing := main_files(workspace):
            raise Refusal(f"{existing[0]} already exists. Edit it, or name another --workspace.")
        with path.open("xb") as file:
            file.write(files("crank.workspace").joinpath("starter.yaml").read_bytes())
    except OSError as error:
        raise Refusal(f"{path} cannot be written: {error.strerror}.") from error
    click.echo(f"Wrote {path}. Edit it, then run `crank check` and `crank serve`.", err=True)
