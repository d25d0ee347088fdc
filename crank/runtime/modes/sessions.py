"""The session tools: `_start`, `_poll`, `_send` and `_stop`."""

from base64 import b64decode, b64encode
from contextlib import suppress
from functools import partial
from typing import Any

import trio
from attrs import evolve

from crank.actors.actor import JournalUnavailable, Source
from crank.actors.buffer import ItemBuffer
from crank.actors.lifecycle import StreamStatus
from crank.actors.mailbox import ActorGone, MailboxFull
from crank.actors.messages import Request
from crank.actors.records import StreamSession, StreamSessionId
from crank.actors.session import (
    AwaitConnect,
    Page,
    Peek,
    Poll,
    Send,
    SessionLimits,
    SessionState,
    Shrink,
    Stop,
)
from crank.bounds import descriptor_limit
from crank.errors import ToolError
from crank.output.aggregation import Aggregate
from crank.output.blocks import Blocks
from crank.output.budget import ERROR_SHARE, fit_error, room_beside
from crank.output.shaping import Collect
from crank.protocols.common.callers import Caller
from crank.protocols.common.contract import Media
from crank.protocols.common.errors import UpstreamTimeout
from crank.protocols.common.hiding import REDACTED
from crank.protocols.common.jsontext import Json, JsonObject, decode_trusted
from crank.runtime.calls.handles import Handle, new_handle
from crank.runtime.calls.requests import Outcome
from crank.runtime.catalog.binding import BoundOperation
from crank.runtime.catalog.envelopes import timestamp
from crank.runtime.cluster.rpc import NoAnswer
from crank.runtime.feeds.desk import Feeds
from crank.runtime.feeds.reading import filters_by_caller, since_of, start_of
from crank.runtime.hosting.kind import Forward, Hosted, Kind
from crank.runtime.hosting.pool import Pool
from crank.runtime.hosting.registry import Registry
from crank.runtime.hosting.services import Services
from crank.runtime.hosting.stepping import StepRunner
from crank.runtime.modes.buffers import BufferedBytes
from crank.runtime.modes.feed_cursor import FeedCursor, first_reading, history_of
from crank.runtime.sources.invocation import Invocation
from crank.runtime.sources.kept import Owner
from crank.runtime.sources.pacing import Pace, Pacer
from crank.runtime.sources.session_source import SessionSource
from crank.store.records import Recovery
from crank.workspace.model import AggregationMode, OutputConfig, StreamingConfig

_DECODED_AT_ONCE = 1000
_LONGEST_COUNT = 10**12
_BLOCKS = "blocks"


class Sessions:
    """Starts sessions. Every later request goes through `registry`."""

    def __init__(self, services: Services, steps: StepRunner, feeds: Feeds) -> None:
        self._services = services
        self._feeds = feeds
        self._buffered = BufferedBytes(services.configuration, self._shrink)
        self._kind = SessionKind(services, self._buffered, steps, feeds)
        self.pool = Pool(services, self._kind)
        self.registry = Registry(self.pool)
        feeds.observers.append(
            lambda key: services.supervisor.spawn("feed", partial(self._end, key))
        )

    async def _end(self, key: str) -> None:
        """Have a feed's sessions find its end now, or they would seem to run until their polls."""
        cursors = self._kind.cursors
        for session in [name for name, it in cursors.items() if it.view and it.view.key == key]:
            with suppress(ToolError, JournalUnavailable, MailboxFull):
                await self.registry.ask(Handle(session), Peek(0))

    def _shrink(self, session: str, size: int) -> None:
        if actor := self.pool.children[session].actor:
            actor.interrupt(Shrink(size))

    async def start(self, work: Invocation) -> JsonObject:
        """Open a session and wait for its first connect. It goes on if the wait is abandoned."""
        Collect(work.collect)  # refuses a bad expression before anything is stored
        if not work.bound.feed:
            return await self._start(work, None)
        now = self._services.clock.now()
        since = since_of(work, now)
        with self._feeds.hold(work).released() as view:
            start, mark = await start_of(work, view, since, now)
            with trio.move_on_after(2 * work.bound.execution.effective_timeout) as connecting:
                await view.connected()
            if connecting.cancelled_caught:
                raise UpstreamTimeout("The upstream did not open the stream in time. Try again.")
            payload = await self._start(work, first_reading(view, start, mark))
            return payload | start.history(view.whole_from or self._services.clock.now())

    async def _start(self, work: Invocation, reading: Json) -> JsonObject:
        bound, now = work.bound, self._services.clock.now()
        record = StreamSession(
            id=StreamSessionId(new_handle("ses")),
            operation=bound.name,
            caller=work.call.caller,
            created_at=now,
            updated_at=now,
            expires_at=now + min(bound.streaming.idle_timeout, bound.streaming.max_lifetime),
            retention=bound.execution.effective_retention,
            owner=self._services.node.id,
            reading=reading,
        )
        limits = self._services.configuration.catalog.workspace.limits
        self._buffered.check(record.caller)
        await self.pool.admit(record, work, limits.sessions, limits.sessions_per_caller)
        try:
            record = await self.pool.children[record.id].ask(AwaitConnect())
        except ActorGone:
            record = await self.registry.look_up(Handle(record.id))
        if record.error:
            raise ToolError.from_json(record.error)
        return _brief(record) | {"cursor": 0, "expires_at": timestamp(record.expires_at)}

    async def poll(self, handle: Handle, request: Poll) -> Outcome:
        """Answer `_poll`."""
        payload = await self.registry.ask(handle, request)
        blocks = payload.pop(_BLOCKS, ())
        return Outcome(payload, tuple(Media(kind, b64decode(data)) for kind, data in blocks))

    async def stop(self, handle: Handle) -> JsonObject:
        """Answer `_stop`."""
        payload: JsonObject = await self.registry.ask(handle, Stop())
        return payload


class SessionKind(Kind[StreamSession]):
    """Builds sessions' actors, and turns their answers into payloads."""

    noun = "session"
    requests = (Poll, Peek, Send, Stop)

    def __init__(
        self, services: Services, buffered: BufferedBytes, steps: StepRunner, feeds: Feeds
    ) -> None:
        super().__init__(services.store.sessions)
        self._services = services
        self._buffered = buffered
        self._steps = steps
        self._feeds = feeds
        self._pacer = Pacer(services.configuration.bounds)
        self.cursors: dict[str, FeedCursor] = {}  # of the sessions that read a feed

    def observe(self, state: SessionState) -> None:
        if not state.record.is_live and (cursor := self.cursors.get(state.record.id)):
            cursor.release()
        self._buffered.count(state.record.caller, state.record.id, state.buffer.footprint)

    def forget(self, record: StreamSession) -> None:
        if cursor := self.cursors.pop(record.id, None):
            cursor.release()
        self._buffered.count(record.caller, record.id, 0)

    def capacity(self) -> int:
        share = self._services.configuration.bounds.session_descriptors
        return int(descriptor_limit() * share) + len(self.cursors)  # those have no connection

    async def build(
        self,
        record: StreamSession,
        bound: BoundOperation | None,
        work: Invocation | None,
        kept: Recovery,
        recovered: bool,
    ) -> tuple[SessionState, Source]:
        streaming, max_bytes = _settings(bound)
        resumable = streaming.reconnect is not None
        if bound and bound.is_polled:  # it goes on from its place, and never starts over
            resumable = kept.token != REDACTED
        token = None if kept.token == REDACTED else kept.token  # it held a secret
        limits = SessionLimits(
            buffer_items=streaming.buffer_items,
            buffer_bytes=streaming.buffer_bytes,
            blocks=streaming.overflow == "block",
            idle_timeout=streaming.idle_timeout,
            max_lifetime=streaming.max_lifetime,
            page_items=streaming.max_items
            if streaming.aggregation == AggregationMode.RAW_ITEMS
            else None,
            page_bytes=_room_for_items(record, max_bytes),
            error_bytes=max_bytes // ERROR_SHARE + len(',"error":'),
            memory_bytes=self._services.configuration.memory.limit,
        )
        state = SessionState(
            record=record,
            stored=record,
            resumable=work is not None and resumable,
            has_token=token is not None,
            limits=limits,
            buffer=ItemBuffer().extended(kept.items),
        )
        if record.reading:
            return state, self._cursor(record, bound, work, limits, kept.plan)
        if work is None:
            return state, Source()
        steps = partial(self._steps.around, work, record.id, recovered=recovered)
        memory = self._services.configuration.memory
        ends_at = self._services.clock.deadline(record.created_at + limits.max_lifetime)
        pace = Pace(self._pacer, ends_at)
        return state, SessionSource(work, token, memory, steps, pace, recovered=recovered)

    def _cursor(
        self,
        record: StreamSession,
        bound: BoundOperation | None,
        work: Invocation | None,
        limits: SessionLimits,
        plan: Json,
    ) -> Source:
        self.forget(record)  # of an actor that crashed
        view = self._feeds.hold(work, record.reading["key"]) if work and record.is_live else None
        if not work and bound and plan and not filters_by_caller(bound):
            # What it had collected is read without the headers that the upstream would need.
            call = bound.call(plan["arguments"], record.caller, {}, identity=Caller(record.caller))
            work = Invocation(record.operation, None, bound, call, plan["collect"])
        if work is None:
            return Source()
        self.cursors[record.id] = FeedCursor(work, limits, self._feeds, self._services, view)
        return self.cursors[record.id]

    async def answer(self, child: Hosted[StreamSession], request: Request) -> Json:
        if not (child.record.reading and isinstance(request, Poll)):
            return await super().answer(child, request)
        peeked = await child.ask(Peek(0, request.cursor))
        if not (cursor := self.cursors.get(peeked.record.id)):
            raise ToolError(
                "interrupted",
                "The session's items cannot be read: its upstream has been removed, or the "
                "identity that it filters by did not come again. Start a new one.",
            )
        return await self.render(request, await cursor.poll(child, request, peeked), child.bound)

    def needs_actor(self, record: StreamSession, request: Request) -> bool:
        has_items = record.status is not StreamStatus.EXPIRED
        return record.is_live or (isinstance(request, Poll) and has_items)

    async def render(self, request: Request, answer: Any, bound: BoundOperation | None) -> Json:
        if not isinstance(request, Poll):
            return _brief(answer)
        if isinstance(request, Peek):
            return {"cursor": answer.cursor}
        streaming, max_bytes = _settings(bound)
        most = min(request.max_items or streaming.max_items, streaming.max_items)
        aggregate = Aggregate(streaming, most)
        for start in range(0, len(answer.items), _DECODED_AT_ONCE):
            if start:  # the items are consumed, so others get a turn, but this is not cancelled
                await trio.lowlevel.cancel_shielded_checkpoint()
            run = b",".join(answer.items[start : start + _DECODED_AT_ONCE])
            aggregate.add(decode_trusted(b"[" + run + b"]"))
        record, contents = answer.record, aggregate.to_json()
        blocks = Blocks(self._services.configuration.bounds.media_bytes)
        if bound and bound.operation.output.blocks:
            contents["items"] = blocks.taken_from(contents["items"])
        payload = _poll_envelope(answer, max_bytes) | contents
        if record.is_live and not answer.is_connected:  # or it would seem to be quiet
            payload["reconnecting"] = True  # in the room that is kept for `stop_reason`
        with trio.CancelScope(shield=True):
            owner = Owner(record.operation, record.caller, record.retention)
            payload = await self._services.kept.fit(payload, max_bytes, owner)
        if blocks.media:  # they travel in the payload, since it may go to another process
            payload[_BLOCKS] = [[it.media_type, b64encode(it.data).decode()] for it in blocks.media]
        return payload

    async def forward(self, record: StreamSession, request: Request, send: Forward) -> Json:
        if not isinstance(request, Poll):
            return await send(request)
        # The owner never waits with a poll that it cannot see abandoned: it only says when to ask.
        now = self._services.clock.now
        start = record.cursor if request.cursor is None else request.cursor
        may_have_items = start != record.newest or not record.is_live
        while True:
            if not may_have_items and now() < request.until:
                start = (await send(Peek(request.until, request.cursor)))["cursor"]
            try:
                payload = await send(evolve(request, until=0))
            except NoAnswer as lost:
                # The owner may have moved the cursor over items that were lost on the way.
                lost.instead = evolve(request, cursor=start)
                raise
            has_moved = payload["item_count"] or payload["dropped"]
            if has_moved or payload["status"] != "running" or now() >= request.until:
                return payload
            may_have_items = False

    def refusal(self, record: StreamSession, request: Request) -> ToolError:
        if record.status is StreamStatus.EXPIRED:
            return ToolError(
                "session_expired",
                "The session expired because it was not polled, and its items are gone. Start a "
                "new one.",
            )
        if isinstance(request, Poll):
            return ToolError(
                "invalid_arguments",
                f"The cursor is past the newest item, which is {record.newest}. Use a cursor that "
                "a poll gave you, or leave it out.",
            )
        if record.is_live:
            return ToolError(
                "upstream_unreachable",
                "The session is not connected just now, so nothing was sent. Try again shortly.",
                retryable=True,
            )
        return ToolError(
            "invalid_arguments",
            f"The session is {record.status}, so nothing was sent. Start a new one.",
            details={"status": record.status.value},
        )


def _settings(bound: BoundOperation | None) -> tuple[StreamingConfig, int]:
    """A session whose operation has been removed is read with the defaults."""
    if bound is None:
        return StreamingConfig(), OutputConfig().max_bytes
    return bound.streaming, bound.max_bytes


def _room_for_items(record: StreamSession, max_bytes: int) -> int:
    """Return the bytes that a poll's other fields leave at their longest, but for an error."""
    widest = evolve(record, stop_reason="upstream_closed", malformed=_LONGEST_COUNT, error=None)
    page = Page(widest, [], _LONGEST_COUNT, _LONGEST_COUNT)
    return room_beside(
        _poll_envelope(page, max_bytes) | {"interruptions": 10**6, "gaps": 10**6}, max_bytes
    )


def _brief(record: StreamSession) -> JsonObject:
    return {"session_id": record.id, "status": record.status.value}


def _poll_envelope(page: Page, max_bytes: int) -> JsonObject:
    record = page.record
    sometimes = {
        "stop_reason": record.stop_reason,
        "malformed": record.malformed,
        "gaps": record.gaps,
        "error": record.error and fit_error(record.error, max_bytes // ERROR_SHARE),
    }
    return {
        **_brief(record),
        **history_of(record),
        "items": [],
        "item_count": page.cursor,
        "cursor": page.cursor,
        "dropped": page.dropped,
        "interruptions": record.interruptions,
        "truncated": False,
        "has_more": page.cursor < record.newest,
        "expires_at": timestamp(record.expires_at),
        **{key: value for key, value in sometimes.items() if value},
    }
