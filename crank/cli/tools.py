"""`crank tools`."""

import textwrap
from pathlib import Path

import click

from crank.cli.common import Refusal, print_json, run, workspace_options
from crank.protocols.jsontext import JsonObject
from crank.runtime.opening import open_runtime
from crank.workspace.faults import suggest

_SUMMARY_WIDTH = 100


@click.command("tools")
@click.option("--json", "as_json", is_flag=True, help='Print {"tools": […]} as MCP lists them.')
@click.option("--toolset", metavar="NAME", help="List one toolset's tools.")
@workspace_options
def command(as_json: bool, toolset: str | None, workspace: Path, store: str | None) -> None:
    """List the tools that an agent sees."""
    run(_list_tools, workspace, toolset, as_json)


async def _list_tools(workspace: Path, toolset: str | None, as_json: bool) -> None:
    # Listing needs no state, and so leaves none behind.
    async with open_runtime(workspace, store="memory", long_lived=False) as runtime:
        if toolset is not None and not runtime.has_toolset(toolset):
            fix = suggest(toolset, runtime.workspace.toolsets) or "the workspace has none"
            raise Refusal(f"There is no toolset `{toolset}`; {fix}")
        tools = runtime.tools(toolset)
    if as_json:
        print_json({"tools": tools})
    elif not tools:
        click.echo("There are no tools. Add an operation, or run `crank import`.", err=True)
    else:
        click.echo("\n".join(map(_describe, tools)))


def _describe(tool: JsonObject) -> str:
    schema = tool["inputSchema"]
    required = schema.get("required", ())
    arguments = (name + ("" if name in required else "?") for name in schema.get("properties", ()))
    signature = _printable(f"{tool['name']}({', '.join(arguments)})")
    summary = textwrap.shorten(tool.get("description", ""), _SUMMARY_WIDTH, placeholder="…")
    return f"{click.style(signature, bold=True)}\n    {_printable(summary)}"


def _printable(text: str) -> str:
    """An imported description must not drive the terminal."""
    return "".join(character for character in text if character.isprintable())
