"""Following an operation's stream: opening it, finding its end, and opening it again."""

import math
from typing import Any

import trio
from attrs import evolve

from crank.protocols.common.contract import Batch, Call, Stream
from crank.protocols.common.errors import UpstreamError, UpstreamTimeout, UpstreamUnreachable
from crank.protocols.common.expressions import Expression
from crank.protocols.common.jsontext import Json
from crank.protocols.common.memory import Hold, current_hold
from crank.protocols.common.templates import only
from crank.runtime.catalog.binding import BoundOperation
from crank.runtime.sources.calling import PERMANENT, backoff
from crank.runtime.sources.pages import FAILED, Pages, Position
from crank.runtime.sources.steps import Steps
from crank.runtime.sources.watching import Watch
from crank.workspace.model import ReconnectConfig


class Listener:
    """Takes a stream's batches."""

    async def connected(self, stream: Stream) -> None:
        """The stream is open, for the first time or again."""

    async def take(self, batch: Batch) -> bool:
        """Take a batch, and say whether to go on."""
        raise NotImplementedError

    async def wait_for_room(self) -> None:
        """Wait until another batch is wanted. The last one has been freed."""

    async def disconnected(self, is_gap: bool) -> None:
        """The stream will be opened again: with `is_gap`, not from where it broke or ended."""


def cut_at_end(
    bound: BoundOperation, call: Call[Any], items: list[Json]
) -> tuple[list[Json], bool, bool]:
    """Return items up to the operator's end, and whether the last is that end, or a failure."""
    streaming = bound.streaming
    failed, until = (
        it and Expression(it).bound(call.scope) for it in (streaming.failed, streaming.until)
    )
    for index, item in enumerate(items if failed or until else ()):
        if (has_failed := bool(failed and failed.holds(item))) or (until and until.holds(item)):
            return items[: index + 1], not has_failed, has_failed
    return items, False, False


def failure_in(item: Json) -> UpstreamError:
    """Return the error for an item for which `streaming.failed` holds."""
    return UpstreamError(f"{FAILED} `details.item` has its message.", details={"item": item})


def early_end() -> UpstreamError:
    """Return the error for a stream that ends before `streaming.until` has held."""
    return UpstreamUnreachable(
        "The stream ended before its last item, for which `streaming.until` holds, so the "
        "outcome is unknown. Check with the upstream before starting it again.",
        retryable=False,
    )


async def read_stream(stream: Stream, listener: Listener) -> bool:
    """Give a listener an open stream's batches. Return whether the stream itself ended."""
    await listener.connected(stream)
    while (batch := await stream.receive()) is not None:
        if not await listener.take(batch):
            return False
        del batch  # or a quiet stream would keep it
        current_hold.get().set(0)
        await listener.wait_for_room()
    return True


class Follower(Listener):
    """Follows an operation's stream, and opens it again as its `reconnect` says.

    A first connect that fails is not tried again, unless the stream is being `recovered`.
    """

    def __init__(
        self, steps: Steps, listener: Listener, *, resume: Json = None, recovered: bool = False
    ) -> None:
        self._steps = steps
        self._bound = bound = steps.bound
        self._call = steps.call
        self._listener = listener
        self._again = (
            None if bound.is_polled else bound.continuation("streaming", "reconnect", "request")
        )
        self._last: Json
        self._resume, self._last = (
            resume if self._again and isinstance(resume, list) else (resume, None)
        )
        # Pages wait out what they can by themselves, so they only need to get started again.
        self._reconnect = bound.streaming.reconnect or (ReconnectConfig() if recovered else None)
        self._has_connected = recovered
        self._is_connected = False
        self._failures = 0  # attempts since the last new item
        self._asked_pause: float | None = None
        self._verdict: UpstreamError | None = None  # of `streaming.failed`, or the listener
        self.failure: UpstreamError | None = None  # why it is not connected just now

    async def run(self) -> None:
        """Return at a clean end, or when the listener has enough. Raises `UpstreamError`."""
        with current_hold.get().another() as state:
            while await self._attempt(state):
                assert self._reconnect is not None
                current_hold.get().set(0)
                if self._is_connected:
                    self._is_connected = False
                    await self._listener.disconnected(
                        self._token() is None and not self._bound.is_polled
                    )
                asked = (self.failure and self.failure.retry_after) or self._asked_pause
                await trio.sleep(backoff(self._reconnect.backoff, self._failures, asked))
                self._failures += 1
        if self._verdict:
            raise self._verdict

    async def _attempt(self, state: Hold) -> bool:
        """Open and read the stream. Return whether to do so again."""
        try:
            if self._failures or self.failure:
                await self._steps.repeat()
            if self._bound.is_polled:
                return await self._poll(state)
            return await self._open_and_read() and self._may_reconnect()
        except UpstreamError as error:
            if isinstance(error, PERMANENT) or not self._may_reconnect():
                raise
            self.failure = error
            return True

    def _may_reconnect(self) -> bool:
        reconnect = self._reconnect
        return self._has_connected and reconnect is not None and self._failures < reconnect.attempts

    async def _poll(self, state: Hold) -> bool:
        bound, call, resume = self._bound, self._call, self._resume
        stream = Pages(bound, call, resume) if bound.is_paged else Watch(bound, call, resume, state)
        if resume is None or not bound.is_paged:
            await stream.open()
        await read_stream(stream, self)
        return False

    async def _open_and_read(self) -> bool:
        """Return whether the stream ended in a way that asks for opening it again."""
        link, timeout = self._bound.link, self._bound.execution.effective_timeout
        call, stream, has_slot = self._call, None, False
        if self._again and self._last is not None:
            call = evolve(
                call, request=self._again.request, scope=call.scope.extended(last=self._last)
            )
        # A wait in Crank's own queue is no failure of the upstream's, so it fails no reconnect.
        with trio.move_on_after(math.inf if self._has_connected else timeout) as connecting:
            await link.take_slot()
            has_slot = True
            connecting.deadline = min(connecting.deadline, trio.current_time() + timeout)
            try:
                async with link.adapter.stream(call, self._resume) as stream:
                    connecting.deadline = math.inf
                    link.free_slot()
                    has_ended = await read_stream(stream, self)
            finally:
                if stream is None:
                    link.free_slot()
                else:
                    self._asked_pause = stream.retry_after
            return has_ended and self._reopens(stream)
        if not has_slot:
            raise link.overloaded()
        raise UpstreamTimeout(
            f"The upstream `{link.name}` did not open the stream in {timeout:g} seconds. Try again."
        )

    def _reopens(self, stream: Stream) -> bool:
        bound, feed = self._bound, self._bound.feed
        if bound.streaming.until and not feed:
            raise early_end()
        is_wanted = not feed or feed.history or bound.execution.streaming.reconnect
        return bool(is_wanted) and (stream.reopens or self._again is not None)

    async def connected(self, stream: Stream) -> None:
        self._has_connected = self._is_connected = True
        self.failure = None
        await self._listener.connected(stream)

    async def take(self, batch: Batch) -> bool:
        bound = self._bound
        self._reconnect = bound.streaming.reconnect
        if batch.items or bound.is_polled:
            self._failures = 0
        batch, failing = self._up_to_the_end(batch)
        if batch.resume is not None:
            self._resume = batch.resume
        if self._again and not failing:
            self._note_last(batch.items)
            batch = evolve(batch, resume=self._token())
        try:
            wants_more = await self._listener.take(batch)
            # Given apart, so that a listener which stops at this very item still learns of it.
            if wants_more and failing:
                await self._listener.take(Batch(failing))
                raise failure_in(failing[0])
        except UpstreamError as error:
            self._verdict = error  # no reconnect follows: it would go on from after this batch
            return False
        return wants_more and not batch.is_last

    def _up_to_the_end(self, batch: Batch) -> tuple[Batch, list[Json]]:
        """Cut a batch at the operator's end. Return it, and any item for which `failed` holds."""
        streaming = self._bound.streaming
        if self._bound.feed or not (streaming.until or streaming.failed):  # readers find their own
            return batch, []
        items, is_last, has_failed = cut_at_end(self._bound, self._call, batch.items)
        if has_failed:
            # Without a position, a list would go on by reading this page again.
            resume = [*Position(fault=FAILED)] if self._bound.is_paged else None
            return evolve(batch, items=items[:-1], resume=resume, is_last=False), items[-1:]
        return evolve(batch, items=items, resume=None, is_last=True) if is_last else batch, []

    def _note_last(self, items: list[Json]) -> None:
        """Pass over what `output.where` drops, or lacks the values: a heartbeat is no position."""
        assert self._again is not None
        keeps = self._bound.shaper.for_call(self._call).keeps
        for item in reversed(items):
            last = only(item, self._again.paths("last")) or {}
            if not Position(last=last).lacks(self._again, self._call) and keeps(item):
                self._last = last
                return

    def _token(self) -> Json:
        has_place = self._resume is not None or self._last is not None
        return [self._resume, self._last] if self._again and has_place else self._resume

    async def wait_for_room(self) -> None:
        await self._listener.wait_for_room()
