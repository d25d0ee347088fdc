"""Reading slow streams less often, once there are many and while no request waits for them.

A wake-up for one small event costs about as much as one for ten. Thousands a second would fill the
core, and every caller's request would wait behind them. Meanwhile the events stay in their sockets.
"""

from collections.abc import Awaitable, Callable

import trio

from crank.bounds import Bounds

_BURST = 1.0  # seconds' worth of reads that may be made at once
_TICK = 0.02  # pauses end together, so that the loop can sleep in between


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
        self._pause: trio.CancelScope | None = None  # until what came during it has been told
        self._catching_up = trio.lowlevel.ParkingLot()

    async def pause(self, wait_for_much: Callable[[], Awaitable[None]]) -> bool:
        """Wait for a turn to read, if need be, and say whether it did."""
        now = trio.current_time()
        if now > self._last_pause_at or (turn := self._pacer.next_turn(now)) <= now:
            return False
        with trio.move_on_at(turn) as self._pause:
            await wait_for_much()
        return True

    def caught_up(self) -> None:
        """Note that all that was read has been told, or that there will be no further read."""
        if self._pause:
            self._pause = None
            self._catching_up.unpark_all()

    async def catch_up(self) -> None:
        """End any pause, and wait until what came during it has been told."""
        if self._pause:
            self._pause.cancel()
            with trio.move_on_after(self._pacer.longest) as waiting:
                await self._catching_up.park()
            if waiting.cancelled_caught:  # the source waits for memory, or for the store
                self.caught_up()
