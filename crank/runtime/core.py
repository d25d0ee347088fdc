"""The runtime, as front doors and hosts see it."""

from collections.abc import Mapping
from typing import Any

import trio

from crank.actors.mailbox import ActorGone
from crank.protocols.jsontext import Json, JsonObject
from crank.runtime.desk import Services
from crank.runtime.failures import as_tool_error
from crank.runtime.requests import LOCAL_CALLER, NO_EVENTS, EventSink, Outcome, ToolRequest
from crank.runtime.runner import Runner, plain_json
from crank.runtime.tasks import Tasks
from crank.runtime.tools import Tool
from crank.workspace.model import Workspace


class Runtime:
    """A workspace's tools, ready to be called. `open_runtime` makes one."""

    def __init__(self, services: Services) -> None:
        self.services = services
        self.store = services.store
        self.runner = Runner(services)
        self.tasks = Tasks(services, self.runner)
        self._configuration = services.configuration
        services.node.answer = self._answer_relayed

    @property
    def workspace(self) -> Workspace:
        """The configuration that is serving."""
        return self._configuration.catalog.workspace

    @property
    def revision(self) -> int:
        """A number that rises whenever a new configuration starts serving."""
        return self._configuration.revision

    def has_toolset(self, name: str) -> bool:
        """Say whether there is such a toolset."""
        return name in self._configuration.catalog.tables

    def tools(self, toolset: str | None = None) -> list[JsonObject]:
        """Return the tools as MCP lists them. The list is shared: do not change it."""
        return self._configuration.catalog.table(toolset).listings

    def tool(self, name: str, toolset: str | None = None) -> Tool:
        """Return a tool by its name. Raises `UnknownTool`."""
        return self.runner.find(ToolRequest(name, toolset=toolset))[1]

    async def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        caller: str = LOCAL_CALLER,
        toolset: str | None = None,
    ) -> JsonObject:
        """Call a tool and return its payload. Raises `ToolError`."""
        request = ToolRequest(tool, plain_json(dict(arguments or {})), caller, toolset)
        return (await self.runner.run(request, NO_EVENTS)).payload

    async def run(self, request: ToolRequest, sink: EventSink = NO_EVENTS) -> Outcome:
        """Call a tool, with events and binary content. Raises `ToolError`.

        Cancelling this abandons the request. It never ends a session or a job.
        """
        return await self.runner.run(request, sink)

    def preview(self, request: ToolRequest) -> JsonObject:
        """Show what a call would send upstream, with credentials masked."""
        return self.runner.preview(request)

    async def reload(self) -> None:
        """Read the workspace again now. If it has errors, the last good one goes on serving."""
        await self._configuration.reload()

    async def wait_for_reload(self, revision: int) -> int:
        """Wait until `revision` has another value, and return that."""
        return await self._configuration.wait_for_reload(revision)

    async def drain(self, grace: float = 0.0) -> None:
        """Hand every session and job to whichever process comes next, and take over no more.

        A job that no successor could carry on gets `grace` seconds to finish.
        """
        self.services.node.takes_over = False
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.runner.sessions.hand_over, grace)
            nursery.start_soon(self.runner.jobs.hand_over, grace)

    def now(self) -> float:
        """Return seconds since the epoch, on trio's clock."""
        return self.services.clock.now()

    async def _answer_relayed(self, question: JsonObject) -> Json:
        desk = self.runner.sessions if question["desk"] == "session" else self.runner.jobs
        try:
            return await desk.answer_relayed(question)
        except ActorGone:
            raise
        except Exception as error:
            raise as_tool_error(error) from None
