"""The `crank` command. Each subcommand's module is imported only when it runs."""

import atexit
import gc
from importlib import import_module
from typing import Any

import click

# Name: (the module here whose `command` it is, its line in `crank --help`).
COMMANDS = {
    "demo": ("demo", "Run sample upstreams and a gateway over them."),
    "init": ("init", "Write a commented workspace."),
    "check": ("check", "Report every fault in the workspace."),
    "import": ("importing", "Make operations from an API's description."),
    "serve": ("serve", "Run the gateway over HTTP."),
    "stdio": ("stdio", "Serve MCP over standard input and output."),
    "tools": ("tools", "List the tools that an agent sees."),
    "call": ("call", "Call a tool and print its payload."),
    "keys": ("keys", "Create, list, rotate and revoke API keys."),
    "accounts": ("accounts", "List and disconnect callers' connected accounts."),
    "run": ("run", "Have the workspace's model carry out an instruction."),
    "console": ("console", "Give a running gateway tasks, at a prompt."),
    "state": ("state", "Print the gateway's overview as JSON."),
    "snapshot": ("snapshot", "Compare what agents see with approved files."),
    "store": ("store", "Copy the store, or change the key to its tokens."),
}


class _LazyGroup(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run as the process's own program."""
        # Imports and loading make many objects that last. Full collections while they run, and the
        # last one at exit, would take a fifth of a short command's time. Young ones are cheap.
        gc.set_threshold(700, 10, 700)
        atexit.register(gc.freeze)
        return super().__call__(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"crank.cli.{COMMANDS[cmd_name][0]}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, line) for name, (_, line) in COMMANDS.items()])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="crank-mcp", prog_name="crank")
def main() -> None:
    """Turn APIs, endless streams and long jobs into tools for agents."""
