"""The runtime, as front doors and hosts see it."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

import trio

from crank.embedding.family import Family
from crank.embedding.jobs import Job
from crank.embedding.sessions import Session, open_session
from crank.observability.metrics import Metrics
from crank.protocols.jsontext import JsonObject
from crank.runtime.actions import Action
from crank.runtime.requests import LOCAL_CALLER, NO_EVENTS, EventSink, Outcome, ToolRequest
from crank.runtime.runner import Runner, plain_json
from crank.runtime.services import Services
from crank.runtime.tasks import Tasks
from crank.runtime.tools import Tool
from crank.store.database import PATIENCE
from crank.workspace.model import ExecutionMode, Workspace


class Runtime:
    """A workspace's tools, ready to be called. `open_runtime` makes one."""

    def __init__(self, services: Services) -> None:
        self.services = services
        self.store = services.store
        self.runner = Runner(services)
        self.tasks = Tasks(services, self.runner)
        self.metrics = Metrics(services, self.runner)
        self._configuration = services.configuration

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

    def session(
        self,
        operation: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        caller: str = LOCAL_CALLER,
        toolset: str | None = None,
    ) -> AbstractAsyncContextManager[Session]:
        """Hold a session open for the length of a block. Raises `ToolError`."""
        family = self._family(operation, ExecutionMode.SESSION, caller, toolset)
        return open_session(family, arguments, self.services.supervisor)

    async def start_job(
        self,
        operation: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        caller: str = LOCAL_CALLER,
        toolset: str | None = None,
    ) -> Job:
        """Start a job, and return it once it is stored. Raises `ToolError`.

        If this is cancelled the job may run all the same: an `idempotency_key` finds it again.
        """
        family = self._family(operation, ExecutionMode.ASYNC_JOB, caller, toolset)
        return Job(family, (await family.call(Action.START, arguments))["job_id"])

    def job(
        self, operation: str, job_id: str, *, caller: str = LOCAL_CALLER, toolset: str | None = None
    ) -> Job:
        """Return a handle on a job that was started earlier, here or by another process."""
        return Job(self._family(operation, ExecutionMode.ASYNC_JOB, caller, toolset), job_id)

    def _family(self, name: str, mode: ExecutionMode, caller: str, toolset: str | None) -> Family:
        self.runner.require_open()
        family = Family(self.runner, name, caller, toolset)
        family.require(mode, self._configuration.catalog.table(toolset))
        return family

    def mcp_app(
        self,
        *,
        prefix: str = "",
        identify: Callable[[Mapping[str, str], str | None], Awaitable[str]] | None = None,
    ) -> AbstractAsyncContextManager[Callable[..., Awaitable[None]]]:
        """Lend the MCP endpoint, as an ASGI app for a server on trio, for the length of a block.

        `prefix` is the mount's path, if the host leaves it in requests. `identify` names each
        request's caller from its headers and toolset, once the workspace's `access` has let it in.
        """
        from crank.mcp import open_mcp_app

        return open_mcp_app(self, prefix=prefix, identify=identify)

    async def run(self, request: ToolRequest, sink: EventSink = NO_EVENTS) -> Outcome:
        """Call a tool, with events and binary content. Raises `ToolError`.

        Cancelling this abandons the request. It never ends a session or a job.
        """
        return await self.runner.run(request, sink)

    async def preview(self, request: ToolRequest) -> JsonObject:
        """Show what a call would send upstream, with credentials masked."""
        return await self.runner.preview(request)

    async def reload(self) -> None:
        """Read the workspace again now. If it has errors, the last good one goes on serving."""
        await self._configuration.reload()

    async def wait_for_reload(self, revision: int) -> int:
        """Wait until `revision` has another value, and return that."""
        return await self._configuration.wait_for_reload(revision)

    async def drain(self, grace: float = 0.0) -> None:
        """Hand every session and job to whichever process comes next, and start or take no more.

        A job that no successor could carry on gets `grace` seconds to finish.
        """
        self.services.node.start_draining()
        async with trio.open_nursery() as nursery:
            # What cannot be stored by then is taken over when the lease ends.
            nursery.cancel_scope.relative_deadline = grace + PATIENCE
            nursery.start_soon(self.runner.sessions.hand_over, grace)
            nursery.start_soon(self.runner.jobs.hand_over, grace)

    def now(self) -> float:
        """Return seconds since the epoch, on trio's clock."""
        return self.services.clock.now()
