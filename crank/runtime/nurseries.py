"""Nurseries that a host's cancellation and exceptions pass through unharmed."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from crank.actors.supervisor import Supervisor


@asynccontextmanager
async def supervising() -> AsyncIterator[Supervisor]:
    """Lend a supervisor whose tasks outlast the host's cancellation until the block has ended."""
    async with trio.open_nursery() as outer:
        scope = trio.CancelScope(shield=True)

        async def keep(task_status: trio.TaskStatus[trio.Nursery]) -> None:
            with scope:
                async with trio.open_nursery() as inner:
                    task_status.started(inner)
                    await trio.sleep_forever()

        try:
            # Trio leaves a task with a cancelled caller, which would wait on it for ever.
            with trio.CancelScope(shield=True):
                inner = await outer.start(keep)
            assert inner is not None
            yield Supervisor(inner)
        finally:
            scope.cancel()


@asynccontextmanager
async def ungrouped() -> AsyncIterator[list[BaseException]]:
    """Let a host's own exception leave as it was raised, not inside the nurseries' groups.

    An exception that is put in the yielded list stays whole, even if it is a group itself.
    """
    whole: list[BaseException] = []
    try:
        yield whole
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        if whole and _leaves(whole[0]) == _leaves(error):
            error = whole[0]
        if error is group or isinstance(error, trio.Cancelled):
            raise
        context = error.__context__
        try:
            raise error  # noqa: ASYNC104
        finally:
            error.__context__ = context


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for each in error.exceptions for leaf in _leaves(each)]
    return [error]
