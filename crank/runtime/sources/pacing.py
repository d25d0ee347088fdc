"""Reading slow streams less often, once there are many and while no request waits for them.

A wake-up for one small event costs about as much as one for ten. Thousands a second would fill the
core, and every caller's request would wait behind them. Meanwhile the events stay in their sockets.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from crank.bounds import Bounds

_SMALL_READ = 4096  # after a larger one, more may be there, or on its way
_BURST = 1.0  # seconds' worth of reads that may be made at once
_TICK = 0.02  # pauses end together, so that the loop can sleep in between
_CATCH_UP = 0.25


class Pacer:
    """Spaces out the reads of a process's sessions."""

    def __init__(self, bounds: Bounds) -> None:
        self.longest = bounds.read_pause
        self._interval = 1 / bounds.background_reads
        self._last = trio.current_time() - _BURST

    def next_turn(self, now: float) -> float:
        """Take the next free moment for a read. It is in the past unless there are too many."""
        self._last = min(max(self._last, now - _BURST) + self._interval, now + self.longest)
        return self._last - self._last % _TICK


class Pace:
    """One session's part. No pause lasts until `ends_at`, when its lifetime is over."""

    def __init__(self, pacer: Pacer, ends_at: float) -> None:
        self._pacer = pacer
        self._last_pause_at = ends_at - 2 * pacer.longest
        self._requests = 0
        self._pausing: trio.CancelScope | None = None
        self._is_behind = False
        self._catching_up = trio.lowlevel.ParkingLot()

    async def pause(self, last_read: int) -> bool:
        """Wait before a read, if the one before it brought few bytes. Return whether it did."""
        if self._is_behind:
            self._is_behind = False
            self._catching_up.unpark_all()
        if self._requests or not 0 < last_read < _SMALL_READ:
            return False
        now = trio.current_time()
        if now > self._last_pause_at or (turn := self._pacer.next_turn(now)) <= now:
            return False
        try:
            with trio.move_on_at(turn) as self._pausing:
                await trio.sleep_forever()
        finally:
            self._pausing = None
        return True

    @asynccontextmanager
    async def attended(self) -> AsyncIterator[None]:
        """Read what has been put off, and put nothing off during the block."""
        self._requests += 1
        try:
            if self._pausing:
                self._pausing.cancel()
                self._is_behind = True
            if self._is_behind:
                with trio.move_on_after(_CATCH_UP):  # a stream that ends makes no further read
                    await self._catching_up.park()
                self._is_behind = bool(self._catching_up)
            yield
        finally:
            self._requests -= 1
