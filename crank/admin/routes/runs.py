"""Test runs, of the tools that are served and of drafts. They are real calls, made as `admin`."""

import base64

import trio

from crank.admin.context import ADMIN, Admin
from crank.admin.errors import not_found
from crank.admin.routing import DRAFT, Route, members, text
from crank.errors import ToolError, UnknownTool
from crank.protocols.common.jsontext import JsonObject, encode
from crank.runtime import NO_EVENTS, Catalog, Outcome, ToolRequest, family_of
from crank.workspace.faults import quoted


def describe_tools(catalog: Catalog, operation: str) -> JsonObject:
    """Return the tools that an operation gives, and which of them does what."""
    bound = catalog.operations.get(operation)
    tools = list(family_of(operation, bound)) if bound else []
    return {
        "tools": [tool.listing for tool in tools],
        "actions": {tool.action.value: tool.name for tool in tools},
        "progress_total": progress_total(catalog, operation),
    }


def progress_total(catalog: Catalog, operation: str) -> int | None:
    """Return the total of a job's progress that is a bare number, if that is known."""
    settings = catalog.workspace.operations.get(operation)
    return settings.execution.job.progress_total if settings else None


async def _tools(admin: Admin, given: JsonObject) -> JsonObject:
    catalog = admin.configuration.catalog
    if given["name"] not in catalog.workspace.operations:
        raise not_found(f"No operation {quoted(given['name'])} is being served.")
    return describe_tools(catalog, given["name"])


async def _run(admin: Admin, given: JsonObject) -> JsonObject:
    catalog = admin.configuration.catalog
    if "draft" in given:
        admin.require_editing()
        catalog = await admin.editor.runnable(given["draft"])
    runner = admin.runtime.runner
    request = ToolRequest(given["tool"], given.get("arguments", {}), ADMIN)
    started, is_error = trio.current_time(), False
    try:
        _, tool = runner.find(request, catalog)
    except UnknownTool as error:
        raise not_found(error.message) from None
    try:
        outcome = await runner.run(request, NO_EVENTS, catalog=catalog)
    except ToolError as error:
        outcome, is_error = Outcome({"error": error.to_json()}), True
    exact = encode(outcome.payload)
    return {
        "is_error": is_error,
        "payload": outcome.payload,
        "text": exact.decode(),
        "bytes": len(exact),
        "max_bytes": tool.bound.max_bytes if tool.bound else None,
        "duration_ms": round(1000 * (trio.current_time() - started), 1),
        "media": [
            {"media_type": each.media_type, "data": base64.b64encode(each.data).decode()}
            for each in outcome.media
        ],
    }


ROUTES = [
    Route(
        "list_operation_tools",
        "GET /operations/{name}/tools",
        "List the tools that one operation gives an agent.",
        _tools,
    ),
    Route(
        "run_test",
        "POST /test-runs",
        "Call a tool, and show exactly what an agent would get.",
        _run,
        {
            "tool": text("The tool's name."),
            "arguments": {"type": "object", "description": "The tool's arguments."},
            "draft": members(DRAFT, "edits") | {"description": "Unsaved edits to run it with."},
        },
        required=("tool",),
    ),
]
