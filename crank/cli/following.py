"""Following a session or a job to its end, printing each payload as a JSON line."""

import re
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeAlias

import click
import trio

from crank.cli.common import INTERRUPTED, STOP_SIGNALS, TOOL_FAILED, print_json
from crank.embedding.runtime import Runtime
from crank.protocols.common.concurrency import open_background
from crank.protocols.common.jsontext import Json, JsonObject
from crank.protocols.common.numbers import NUMBER_TYPES
from crank.runtime import ToolRequest

_POLL_WAIT_MS = 30_000
_STATUS_WAIT_MS = 500
_PERCENT = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?%")
_ERASE_LINE = "\r\x1b[K"
_LIVE = ("created", "running")

_Call: TypeAlias = Callable[..., Awaitable[JsonObject]]


async def follow(runtime: Runtime, start: ToolRequest) -> int:
    """Run a `_start` tool and follow what it started. Returns the exit status."""
    tool = runtime.tool(start.tool, start.toolset)
    name = tool.family
    total = tool.bound.execution.job.progress_total if tool.bound else None
    payload = (await runtime.run(start)).payload
    key = "session_id" if "session_id" in payload else "job_id"
    handle = {key: payload[key]}

    async def call(action: str, **more: Json) -> JsonObject:
        return await runtime.call(f"{name}_{action}", handle | more, toolset=start.toolset)

    if key == "job_id":
        status = await _until_signal(partial(_follow_job, name, total, call, payload))
        if status is None:
            await _emit(await call("cancel"))
        return INTERRUPTED if status is None else status
    try:
        status = await _until_signal(partial(_follow_session, call, payload))
    except BrokenPipeError:
        await call("stop")
        raise
    if status is None:
        await _emit(await call("stop"))
    # Ctrl-C is the ordinary way to end an endless stream.
    return status or 0


async def _emit(payload: JsonObject) -> None:
    # In a thread, so that a slow reader does not stall the actor and its heartbeats.
    with trio.CancelScope(shield=True):
        await trio.to_thread.run_sync(partial(print_json, payload, one_line=True))


async def _until_signal(work: Callable[[], Awaitable[int]]) -> int | None:
    """Return the work's result, or None if Ctrl-C or SIGTERM came first."""
    async with open_background() as nursery:

        async def watch(task_status: trio.TaskStatus[None]) -> None:
            # Only the first signal is caught, so that a second one has its usual effect.
            with trio.open_signal_receiver(*STOP_SIGNALS) as signals:
                task_status.started()
                await anext(signals)
            nursery.cancel_scope.cancel()

        await nursery.start(watch)
        return await work()
    return None


async def _follow_session(call: _Call, started: JsonObject) -> int:
    await _emit(started)
    while True:
        payload = await call("poll", wait_ms=_POLL_WAIT_MS)
        await _emit(payload)
        if payload["status"] not in _LIVE and not payload["has_more"]:
            return TOOL_FAILED if payload["status"] == "failed" else 0


async def _follow_job(name: str, total: int | None, call: _Call, payload: JsonObject) -> int:
    await _emit(payload)
    while payload["status"] in _LIVE:
        previous = payload
        with _progress_bar(name, progress_text(payload.get("progress"), total)):
            while payload == previous:
                payload = await call("status", wait_ms=_STATUS_WAIT_MS)
        await _emit(payload)
    await _emit(await call("result"))
    return 0


@contextmanager
def _progress_bar(name: str, text: str) -> Iterator[None]:
    """Show a bar on a terminal, and take it away again so that a line can be printed."""
    if not sys.stderr.isatty():
        yield
        return
    click.echo(f"{name[:40]} {text}", err=True, nl=False)
    try:
        yield
    finally:
        click.echo(_ERASE_LINE, err=True, nl=False)


def progress_text(progress: Json, total: Json = None) -> str:
    """Draw a bar only where the total is known: a bare number may be a count or a share."""
    done = progress
    if isinstance(progress, dict):
        done, total = progress.get("progress"), progress.get("total")
    elif isinstance(progress, str) and (percent := _PERCENT.fullmatch(progress)):
        done, total = float(percent[1]), 100
    if {type(done), type(total)} <= NUMBER_TYPES and 0 <= done <= total > 0:
        return f"{'━' * int(20 * done / total):─<20} {int(100 * done / total)}%"
    return f"… {progress:g}" if type(progress) in NUMBER_TYPES and abs(progress) < 1e6 else "…"
