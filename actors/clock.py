"""Wall time that advances with trio's clock, so that stored deadlines work on a virtual one."""

import time

import trio

# One for each run of trio, or a runtime opened after virtual time has passed would go back in time.
_OFFSET = trio.lowlevel.RunVar[float]("crank.clock.offset")


class Clock:
    """Converts between seconds since the epoch, which are stored, and trio's deadlines."""

    def __init__(self) -> None:
        self._offset = _OFFSET.get(time.time() - trio.current_time())
        _OFFSET.set(self._offset)

    def now(self) -> float:
        """Return seconds since the epoch."""
        return trio.current_time() + self._offset

    def deadline(self, moment: float) -> float:
        """Return a trio deadline by which `now` has reached the moment."""
        return moment - self._offset + 1e-5  # more than the rounding of an epoch time
