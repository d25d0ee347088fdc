"""Trio on a virtual clock, advanced a tick at a time by synchronous code."""

from collections.abc import Awaitable, Callable
from functools import partial
from queue import SimpleQueue
from typing import Any

import trio
import trio.testing


class Guest:
    """A guest run whose host is whoever calls its methods. In between, nothing moves."""

    def __init__(self, patience: float) -> None:
        self._ticks: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._outcome: Any = None
        self._nursery: trio.Nursery | None = None
        self._errors: list[Exception] = []
        trio.lowlevel.start_guest_run(
            self._main,
            run_sync_soon_threadsafe=self._ticks.put,
            done_callback=partial(setattr, self, "_outcome"),
            host_uses_signal_set_wakeup_fd=True,
            clock=trio.testing.MockClock(autojump_threshold=patience),
        )
        self._until(lambda: self._nursery is not None)

    async def _main(self) -> None:
        async with trio.open_nursery() as self._nursery:
            await trio.sleep_forever()

    def start(self, task: Callable[[], Awaitable[object]]) -> trio.Event:
        """Start a task, and return the event of its end. `run` raises what it raised."""
        ended = trio.Event()

        async def guarded() -> None:
            try:
                await task()
            except Exception as error:
                self._errors.append(error)
            finally:
                ended.set()

        assert self._nursery is not None
        self._nursery.start_soon(guarded)
        return ended

    def run(self, task: Callable[[], Awaitable[object]]) -> None:
        """Let everything run until a task has ended, or any has failed."""
        ended = self.start(task)
        self._until(lambda: ended.is_set() or bool(self._errors))
        if self._errors:
            raise self._errors[0]

    def close(self) -> None:
        """Cancel every task, and give the thread back."""
        assert self._nursery is not None
        self._nursery.cancel_scope.cancel()
        self._until(lambda: False)

    def _until(self, condition: Callable[[], bool]) -> None:
        while self._outcome is None and not condition():
            self._ticks.get()()
        if self._outcome is not None:
            self._outcome.unwrap()


async def ticks(count: int) -> None:
    """Let every other task take so many turns. No time passes."""
    for _ in range(count):
        await trio.lowlevel.checkpoint()
