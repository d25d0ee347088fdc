"""Runtimes over a host's own protocol."""

from contextlib import asynccontextmanager

import trio
from attrs import evolve

import crank
from crank.bounds import DEFAULT_BOUNDS


def hosting(
    protocol,
    mode="unary",
    *,
    store=None,
    execution=None,
    output=None,
    bounds=DEFAULT_BOUNDS,
    **streaming,
):
    """Open a runtime whose one operation, `it`, uses a protocol or a function."""
    if not isinstance(protocol, crank.ProtocolSpec):
        protocol = crank.protocol_from("own", protocol)
    operation = crank.Operation(
        upstream="own",
        execution=crank.ExecutionConfig(
            mode=crank.ExecutionMode(mode),
            streaming=crank.StreamingConfig(**streaming),
            **(execution or {}),
        ),
        output=crank.OutputConfig(**(output or {})),
    )
    workspace = crank.Workspace(
        upstreams={"own": crank.Upstream(protocol=protocol.name)}, operations={"it": operation}
    )
    return crank.open_runtime(workspace, store, protocols=[protocol], bounds=bounds)


def slow_to_connect(source, seconds):
    """Return a scripted source's protocol, with streams that take so long to open."""
    inner = source.protocol.create_adapter(None, None)

    class Slow(crank.Adapter):
        describe = inner.describe

        @asynccontextmanager
        async def stream(self, call, resume=None):
            await trio.sleep(seconds)
            async with inner.stream(call, resume) as stream:
                yield stream

    return evolve(source.protocol, create_adapter=lambda *_: Slow())
