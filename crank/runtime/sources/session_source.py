"""An operation's stream as a session's source."""

from collections.abc import Awaitable, Callable

import trio

from crank.actors.actor import Source, Tell
from crank.actors.messages import Failed, News
from crank.actors.session import AwaitRoom, Connected, Disconnected, Items, Skipped
from crank.output.shaping import Collect
from crank.protocols.common.concurrency import INLINE_BYTES
from crank.protocols.common.contract import Batch, Stream
from crank.protocols.common.errors import TooLarge, UpstreamTimeout
from crank.protocols.common.footprint import WORST_CASE, parsed_size_up_to
from crank.protocols.common.hiding import REDACTED
from crank.protocols.common.jsontext import Json, encode, encode_lines
from crank.protocols.common.memory import MemoryBudget, NoMemory, current_hold
from crank.runtime.sources.following import Follower, Listener
from crank.runtime.sources.invocation import Invocation
from crank.runtime.sources.pacing import Pace
from crank.runtime.sources.steps import StepsAround


class SessionSource(Source, Listener):
    """Follows the stream, and delivers its items shaped and encoded."""

    _tell: Tell
    _stream: Stream

    def __init__(
        self,
        work: Invocation,
        token: Json,
        memory: MemoryBudget,
        steps: StepsAround,
        pace: Pace,
        *,
        recovered: bool,
    ) -> None:
        self._memory = memory
        self._work = work
        self._steps = steps
        self._pace = pace
        self._collect = Collect(work.collect, work.clean)
        self._token = token
        self._recovered = recovered

    async def run(self, tell: Tell) -> News:
        self._tell, work = tell, self._work
        try:
            with work.running(self._memory, "session"):
                async with self._steps() as steps:
                    follower = Follower(steps, self, resume=self._token, recovered=self._recovered)
                    try:
                        await follower.run()
                    finally:
                        self._pace.caught_up()
        except Exception as error:
            return Failed(work.error(error).to_json())
        return Items(stop_reason="upstream_closed")

    async def catch_up(self) -> None:
        await self._pace.catch_up()

    async def _pause(self, wait_for_much: Callable[[], Awaitable[None]] | None) -> bool:
        self._pace.caught_up()
        if wait_for_much is None or self.is_awaited():
            return False
        return await self._pace.pause(wait_for_much)

    async def connected(self, stream: Stream) -> None:
        if self._work.bound.streaming.overflow != "block":  # it could not always catch up
            stream.pace(self._pause)
        self._stream = stream
        await self._tell(Connected())

    async def disconnected(self, is_gap: bool) -> None:
        await self._tell(Disconnected(is_gap))
        self._pace.caught_up()

    async def take(self, batch: Batch) -> bool:
        work = self._work
        items = await self._collect.apply(await work.shaper.items(batch.items))
        stop_reason = (
            "until" if self._collect.ended else work.bound.end_reason if batch.is_last else None
        )
        try:
            encoded = await encode_within(items, self._memory.limit, as_read=items is batch.items)
        except (NoMemory, TooLarge):
            if work.bound.streaming.overflow == "block":
                raise
            encoded = []
        if len(encoded) < len(items):
            await self._tell(Skipped(len(items)))
        token = batch.resume
        if token is not None and not await work.can_store(token):
            token = REDACTED  # it replaces the stored one, from which items would come twice
        await self._tell(Items(encoded, batch.malformed, token, stop_reason, batch.is_gap))
        if sum(map(len, encoded)) > INLINE_BYTES and not stop_reason:
            await self._tell(Items())  # returns once the buffer counts them
        return stop_reason is None

    async def wait_for_room(self) -> None:
        if self._work.bound.streaming.overflow == "block":
            # Each returns once the news before it is handled: the items, and then the first.
            await self._tell(AwaitRoom())
            await self._tell(AwaitRoom())

    async def send(self, message: Json) -> None:
        timeout = self._work.bound.link.bounds.send_timeout
        try:
            with trio.move_on_after(timeout):
                return await self._stream.send(message)
            raise UpstreamTimeout(
                f"The upstream did not take the message in {timeout:g} seconds, and it may "
                "or may not arrive. Poll the session before sending it again.",
                retryable=False,
            )
        except Exception as error:
            raise self._work.error(error) from None


async def encode_within(items: list[Json], limit: int, *, as_read: bool = False) -> list[bytes]:
    """Encode items within the current hold. Unless they are `as_read`, they may be far larger."""
    hold, encoded, size = current_hold.get(), [], 0
    # One call is quicker, but is wasted on a batch that turns out to be large or uncounted.
    may_be_small = as_read and 0 < hold.size <= WORST_CASE * INLINE_BYTES
    small = min(hold.size, INLINE_BYTES, limit // 16)
    if may_be_small and len(text := encode_lines(items)) <= small:
        return text.split(b"\n")[:-1]
    for item in items:
        text = encode(item)
        size += len(text)
        if len(text) > limit // 16:
            raise TooLarge(
                f"An item has {len(text)} bytes, which is over a sixteenth of "
                "`limits.memory_bytes`. Select less, or have the operator raise that."
            )
        if size > hold.size and not hold.try_resize(size):
            del text  # nothing uncounted is kept during the wait
            await hold.resize(size)
            text = encode(item)
        if len(text) > INLINE_BYTES:  # it needs room for being stored, and parsed by a poll
            size += await parsed_size_up_to(text, limit)
            await hold.resize(max(size, hold.size))
        encoded.append(text)
    return encoded
