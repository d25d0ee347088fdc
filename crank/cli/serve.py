"""`crank serve`."""

import socket
from pathlib import Path

import click

from crank.cli.common import run, workspace_options
from crank.cli.process import log_level_option, prepare_process, stop_signals, tune_collector
from crank.server.listening import DEFAULT_HOST, DEFAULT_PORT, Address, CannotListen, resolve


@click.command()
@workspace_options
@click.option("--host", default=DEFAULT_HOST, show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=DEFAULT_PORT,
    show_default=True,
    help="0 takes any free port.",
)
@click.option(
    "--allow-anonymous",
    is_flag=True,
    help="Listen beyond loopback although callers need no credential.",
)
@log_level_option
def command(
    workspace: Path, store: str | None, host: str, port: int, allow_anonymous: bool, log_level: str
) -> None:
    """Run the gateway over HTTP, until SIGTERM or Ctrl-C."""
    prepare_process(log_level)
    try:
        address = resolve(host)
        if not (address.is_loopback or allow_anonymous):
            raise CannotListen(
                f"Access is open, so anyone who can reach {host} could call every tool. "
                "Keep to a loopback address, or add --allow-anonymous."
            )
        # Before the runtime opens: a gateway that cannot listen must take over no sessions.
        listening = address.listen(port)
    except CannotListen as error:
        raise click.UsageError(str(error)) from None
    with listening:
        run(_serve, workspace, store, address, listening)


async def _serve(
    workspace: Path, store: str | None, address: Address, listening: socket.socket
) -> None:
    from crank.runtime.opening import open_runtime
    from crank.server.app import MCP_PATH
    from crank.server.gateway import serve_on

    async with open_runtime(workspace, store=store) as runtime:
        with stop_signals() as signals:
            async with serve_on(runtime, address, listening) as url:
                tune_collector()
                count = len(runtime.tools())
                tools = "1 tool" if count == 1 else f"{count} tools"
                click.echo(f"Crank is serving {tools} at {url}{MCP_PATH}", err=True)
                await anext(signals)
                click.echo("Shutting down.", err=True)
