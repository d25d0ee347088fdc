"""A feed's life: one connection, whose items are appended to a log that many read.

Every batch is committed before the next is read, and readers see only what is committed. Each
process that has readers keeps asking for news, and so says that it still wants the feed. The feed
runs until none does, or its stream ends or fails. A feed that is opened again goes on with the log.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeAlias

from attrs import evolve, field, frozen

from crank.actors.effects import (
    Commit,
    CommitLater,
    Effect,
    Exit,
    Postpone,
    Refuse,
    Reply,
    SetTimer,
    StartSource,
)
from crank.actors.lifecycle import FeedStatus
from crank.actors.machine import STAYS, UNOWNED_LIFETIME, Accepted, State, StateMachine
from crank.actors.messages import (
    ClockStepped,
    Deadline,
    Failed,
    Flush,
    HandOver,
    Leave,
    Message,
    Request,
    RetentionOver,
    Start,
    Timer,
    Wait,
)
from crank.actors.records import Entry, Feed, Mark
from crank.actors.session import Connected, Disconnected, Items

UNREAD = "unread"  # the `stop_reason` of a feed that nobody wants any more
# How long a process has to ask again: in the usual course, and after the feed has changed hands.
GRACE, TAKEOVER_GRACE = 5.0, 15.0
# The log is trimmed by this part of its limits at a time, so an entry is no larger if it can help.
PARTS = 16
_ENTRY_ITEMS = 2**17
_ENTRY_BYTES = 100  # what the store takes for an entry beside its items


@frozen
class Await(Wait):
    """Renew a process's claim on the feed, and wait for a later version. The answer is the record.

    `wants` has the limits that its readers ask for, by operation. Without any, the claim ends.
    """

    node: str  # empty once the claim has been taken
    version: int
    readers: int
    wants: Mapping[str, Sequence[float]]


@frozen
class Deliver(Request):
    """Append what an upstream has posted, and note the ids that it came with."""

    items: Sequence[str] = field(repr=False)
    ids: Sequence[str | None]
    is_gap: bool = False  # posts before these were refused, and may never come again
    repeatable = False


@frozen
class Trim(Timer):
    """Items may have become too old."""


CREATED, RUNNING, STOPPED, FAILED, DELETED = FeedStatus

_FINISHED: Accepted = {Await: STAYS, RetentionOver: (DELETED,)}

TABLE: dict[FeedStatus, Accepted] = {
    CREATED: {Start: (RUNNING,)},
    RUNNING: {
        # Requests
        Start: (RUNNING,),
        Await: STAYS,
        Deliver: (RUNNING,),
        HandOver: (RUNNING, STOPPED),
        # News
        Connected: (RUNNING,),
        Disconnected: (RUNNING,),
        Items: (RUNNING, STOPPED),
        Failed: (FAILED,),
        # Timers
        Trim: (RUNNING,),
        ClockStepped: STAYS,
        Flush: (RUNNING,),
        Deadline: (RUNNING, STOPPED),
        Leave: STAYS,
    },
    STOPPED: _FINISHED,
    FAILED: _FINISHED,
    DELETED: {},
}


@frozen(kw_only=True)
class FeedState(State[Feed]):
    """`claims` has, by process, until when it wants the feed and for how many readers."""

    claims: Mapping[str, tuple[float, int]] = field(factory=dict)
    has_token: bool = False  # the stream is being resumed from where a predecessor got to

    def rebased(self, stored: Feed) -> Self | None:
        """An entry that was stored after all may have been read, so it cannot be written again."""
        return super().rebased(stored) if stored.head == self.record.head else None


Step: TypeAlias = tuple[FeedState, list[Effect]]


def step(state: FeedState, message: Message, now: float) -> Step:  # noqa: C901
    """Handle a message that the table accepts."""
    record = state.record
    match message:
        case Items():
            return _take(state, message, now)
        case Await() if record.is_live and message.node:
            state, effects = _claim(state, message, now)
            return state, [*effects, _news(state, evolve(message, node=""), now)]
        case Await():
            return state, [_news(state, message, now)]
        case Deliver():
            state, gap = _gap_if(message.is_gap, state, now)
            state, entries = _append(state, now, [text.encode() for text in message.items])
            return _store(state, now, entries=gap + entries, ids=[*filter(None, message.ids)])
        case Start():
            return _start(state, message, now)
        case Connected():
            state, entries = _append(state, now, (), **_outage(record))
            state = state.changed(connection="open", whole_from=record.whole_from or now)
            return _store(state, now, entries=entries)
        case Disconnected():
            state, entries = _begin_outage(state, message.is_gap, now)
            return _store(state, now, entries=entries)
        case Failed():
            return _finish(state, FAILED, now, error=message.failure)
        case HandOver() if record.owner and all(end <= now for end, _ in state.claims.values()):
            return _finish(state, STOPPED, now, stop_reason=UNREAD)
        case HandOver() if record.owner:
            state, entries = _begin_outage(state, False, now)
            state, change = state.changed(owner=None).committed(now, entries=entries)
            return state, [Commit(change, optional=True), Exit()]
        case HandOver() | Leave():
            return state, [Exit()]
        case Trim():
            state, effects = _store(state, now, "trimmed")
            return state, [*effects, _next_trim(record, now)]
        case ClockStepped():  # time that the gateway did not see says nothing of its readers
            state = _with_claim(state, "", now + TAKEOVER_GRACE, 0)
            return state, [SetTimer(Deadline(), state.record.expires_at)]
        case Flush():
            return _store(state, now)
        case Deadline() if now < record.expires_at:
            return state, [SetTimer(message, record.expires_at)]
        case Deadline():
            return _finish(state, STOPPED, now, stop_reason=UNREAD)
        case RetentionOver():
            state, change = state.changed(status=DELETED).committed(now, "retention")
            return state, [Commit(change)]
    return state, [Refuse()]


def _start(state: FeedState, start: Start, now: float) -> Step:
    state = state.changed(owner=start.owner, status=RUNNING)
    if start.recovered:
        state = _with_claim(_interrupt(state, not state.has_token), "", now + TAKEOVER_GRACE, 0)
    else:
        state = _with_claim(state, start.owner or "", now + GRACE, 0)
    if start.owner and not state.resumable:  # it is left to a reader to open it again
        state = state.changed(expires_at=now)
    state, effects = _store(state, now, "started")
    if start.owner is None:
        return state, [*effects, SetTimer(Leave(), now + UNOWNED_LIFETIME)]
    effects += [SetTimer(Deadline(), state.record.expires_at), _next_trim(state.record, now)]
    return state, [*effects, StartSource()] if state.resumable else effects


def _claim(state: FeedState, ask: Await, now: float) -> Step:
    before = state.record
    state = state.changed(wants={**before.wants, **ask.wants})
    earlier, _ = state.claims.get(ask.node, (now, 0))
    until = max(earlier, max(ask.until, now) + GRACE) if ask.wants else now
    state = _with_claim(state, ask.node, until, ask.readers)
    readers = sum(count for end, count in state.claims.values() if end > now)
    if not before.owner:
        return state, []
    effects: list[Effect] = [SetTimer(Deadline(), state.record.expires_at)]
    if (state.record.wants, readers) != (before.wants, before.readers):
        effects.append(CommitLater())
    if state.record.wants != before.wants:
        effects.append(_next_trim(state.record, now))
    return state.changed(readers=readers), effects


def _news(state: FeedState, ask: Await, now: float) -> Effect:
    is_waiting = state.record.is_live and ask.version == state.stored.version and now < ask.until
    return Postpone(ask, ask.until) if is_waiting else Reply(state.stored)


def _with_claim(state: FeedState, node: str, until: float, readers: int) -> FeedState:
    """Keep the claims that could still put off the end."""
    linger = state.record.limits.linger
    claims = {name: it for name, it in state.claims.items() if it[0] > until - linger - 60}
    claims[node] = until, readers
    last = max(end for end, _ in claims.values())
    return evolve(state.changed(expires_at=last + linger), claims=claims)


def _next_trim(record: Feed, now: float) -> SetTimer:
    return SetTimer(Trim(), now + max(record.limits.keep / PARTS, 1))


def _take(state: FeedState, batch: Items, now: float) -> Step:
    state, entries = _gap_if(batch.is_gap, state, now)
    state, more = _append(state, now, batch.items, malformed=batch.malformed)
    if batch.stop_reason:
        return _finish(state, STOPPED, now, entries + more, stop_reason=batch.stop_reason)
    if not (entries or more or batch.token is not None):
        return state, []
    return _store(state, now, entries=entries + more, token=batch.token)


def _gap_if(is_gap: bool, state: FeedState, now: float) -> tuple[FeedState, list[Entry]]:
    return _append(state.changed(whole_from=now), now, gaps=1) if is_gap else (state, [])


def item_bytes_between(first: Mark, last: Mark) -> int:
    """Return the size of the items between two marks of one opening."""
    entries, line_breaks = last.number - first.number, last.total - first.total
    return last.size - first.size - entries * _ENTRY_BYTES - line_breaks


def _append(
    state: FeedState, now: float, items: Sequence[bytes] = (), **counts: int
) -> tuple[FeedState, list[Entry]]:
    """Return the entries that add items and counts, if there are any, and the state after them."""
    head, entries = state.record.head, list[Entry]()
    most, size, start = min(state.record.limits.max_bytes / PARTS, _ENTRY_ITEMS), 0, 0
    for end, item in enumerate(items, 1):
        size += len(item) + 1
        if size >= most or end == len(items):
            head = head.after(now, total=end - start, size=size + _ENTRY_BYTES)
            entries.append(Entry(head, b"\n".join(items[start:end])))
            size, start = 0, end
    if any(counts.values()):
        head = head.after(now, size=_ENTRY_BYTES, **counts)
        entries.append(Entry(head, b""))
    return state.changed(head=head), entries


def _interrupt(state: FeedState, is_gap: bool) -> FeedState:
    whole_from = None if is_gap else state.record.whole_from
    return state.changed(connection="broken", whole_from=whole_from)


def _begin_outage(state: FeedState, is_gap: bool, now: float) -> tuple[FeedState, list[Entry]]:
    """An empty entry tells the readers who ended before it that the outage was not theirs."""
    if state.record.connection == "broken":
        return _interrupt(state, is_gap), []
    head = state.record.head.after(now, size=_ENTRY_BYTES)
    return _interrupt(state, is_gap).changed(head=head), [Entry(head, b"")]


def _outage(record: Feed) -> dict[str, int]:
    """An outage enters the log at its end, so that every reader whose time it reaches finds it."""
    return dict(zip(("interruptions", "gaps"), record.outage, strict=True))


def _finish(
    state: FeedState, status: FeedStatus, now: float, entries: Sequence[Entry] = (), **ending: Any
) -> Step:
    record, reason = state.record, ending.get("stop_reason") or ending["error"]["code"]
    head = record.head.after(now, size=_ENTRY_BYTES, **_outage(record))
    # It is no end for a reader who was away. That one opens the feed again.
    last = Entry(head, b"", None if reason == UNREAD else ending)
    is_empty = record.connection == "opening" and not head.total
    retention = TAKEOVER_GRACE if is_empty else record.limits.retention
    state = state.changed(status=status, head=head, readers=0, expires_at=now + retention, **ending)
    state, effects = _store(state, now, reason, entries=[*entries, last])
    return state, [*effects, Exit()]


def _store(state: FeedState, now: float, reason: str = "", **contents: Any) -> Step:
    state, change = state.committed(now, reason, **contents)
    return state, [Commit(change)]


FEED = StateMachine("Feed", FeedState, TABLE, step)
