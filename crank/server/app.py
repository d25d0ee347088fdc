"""Puts the gateway's routes together."""

from collections.abc import MutableMapping
from typing import Any, cast

import trio
from quart_trio import QuartTrio

from crank.mcp.http.asgi import AsgiApp, Receive, Scope, Send
from crank.mcp.http.guard import Guard
from crank.mcp.wire import MAX_MESSAGE_BYTES
from crank.runtime.core import Runtime
from crank.server.health import health_routes

MCP_PATH = "/mcp"


def assemble(runtime: Runtime, mcp: AsgiApp, closing: trio.Event, own_host: str) -> AsgiApp:
    """Return the whole app. A route that streams must end when `closing` is set."""
    web = create_web_app()
    web.register_blueprint(health_routes(runtime, closing))
    return Guard(route(mcp, web), runtime, own_host)


def create_web_app() -> QuartTrio:
    """Return a Quart app with no routes.

    Quart cancels a handler when its client leaves, and one failure in `app.nursery` cancels the
    rest. So work that must outlive a request belongs to the runtime.
    """
    web = QuartTrio("crank.server", static_folder=None)
    # The default timeout would cut an event stream after a minute.
    web.config.update(RESPONSE_TIMEOUT=None, MAX_CONTENT_LENGTH=MAX_MESSAGE_BYTES)
    return web


def route(mcp: AsgiApp, web: QuartTrio) -> AsgiApp:
    """Send MCP's requests past Quart, whose routing would cost a call much of its speed."""
    below_mcp = MCP_PATH + "/"

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (scope["path"] + "/").startswith(below_mcp):
            await mcp(scope, receive, send)
        else:
            await cast(AsgiApp, web)(scope, receive, _shield_ending(send))

    return app


def _shield_ending(send: Send) -> Send:
    """Quart takes the end of its own response for a disconnect, and cancels the clean-up."""

    async def shielded(message: MutableMapping[str, Any]) -> None:
        is_last = message["type"] == "http.response.body" and not message.get("more_body")
        with trio.CancelScope(shield=is_last):
            await send(message)

    return shielded
