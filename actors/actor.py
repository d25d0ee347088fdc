"""The one loop that runs every actor.

It takes a message, has the state machine refuse it or take a step, commits, and only then performs
the step's other effects. If the commit fails, the state is as it was.
"""

import math
from collections.abc import Awaitable, Callable
from operator import attrgetter
from typing import Any, Generic, Protocol, TypeAlias

import trio
from attrs import evolve, frozen

from crank.actors import effects
from crank.actors.clock import Clock
from crank.actors.future import Future
from crank.actors.machine import StateMachine, StateT, commit_in
from crank.actors.mailbox import ActorGone, Mailbox, MailboxFull
from crank.actors.messages import (
    ClockStepped,
    Flush,
    Leave,
    Message,
    News,
    Request,
    Start,
    Timer,
    Wait,
)

RETRY_PAUSE = 1.0
_NEVER = effects.SetTimer(Message(), math.inf)

# Gives an actor news, once the news before it has been handled.
Tell: TypeAlias = Callable[[News], Awaitable[None]]


class JournalUnavailable(Exception):
    """The write could not be made now."""


class JournalFull(JournalUnavailable):
    """The journal works, but has no room for this write's contents."""


class Fenced(Exception):
    """The stored record has another version: someone else has written it."""


class Refused(Exception):
    """A request is not accepted while the record is as it is. It had no effect."""

    def __init__(self, record: Any) -> None:
        super().__init__(record.status)
        self.record = record


class SendInterrupted(Exception):
    """The actor ended while a message was on its way to the upstream."""


class Envelope(Future[Any]):
    """A message, and the answer that its sender waits for."""

    def __init__(self, message: Message) -> None:
        super().__init__()
        self.message = message


class Journal(Protocol):
    """Where changes become durable."""

    async def write(self, change: effects.Change[Any]) -> None:
        """Commit, or raise `JournalUnavailable` or `Fenced`."""

    async def get(self, handle: str) -> Any:
        """Return a record as last committed, if there is one."""


class Source:
    """An actor's side of the upstream. It has the methods that its machine's effects need."""

    # Set by the host: whether a request is under way, so that no reading may be put off.
    is_awaited: Callable[[], bool] = bool

    async def run(self, tell: Tell) -> News:
        """Do the work, telling the actor how it goes, and return the news of its end."""
        raise NotImplementedError

    async def catch_up(self) -> None:
        """Tell all that has arrived, if reading has been put off."""

    async def send(self, message: Any) -> None:
        """Pass a message on, in bounded time. What this raises goes to the message's sender."""
        raise NotImplementedError

    async def cancel(self) -> News:
        """Ask the upstream to stop, in bounded time, and return the news of its answer."""
        raise NotImplementedError


@frozen
class Environment:
    """What a host gives all of its actors."""

    journal: Journal
    clock: Clock
    # How long a change that nobody waits for may stay unstored, so that many share a commit.
    flush_delay: Callable[[], float]
    observe: Callable[[Any], None] = lambda _: None  # is given an actor's state after each step


class Actor(Generic[StateT]):
    """One state machine at work, with its mailbox, timers and source."""

    def __init__(
        self,
        machine: StateMachine[StateT],
        state: StateT,
        source: Source,
        mailbox: Mailbox,
        environment: Environment,
    ) -> None:
        self.state = state
        self._machine = machine
        self.source = source
        self._mailbox = mailbox
        self._environment = environment
        self._now = environment.clock.now
        self._timers: dict[type[Message], effects.SetTimer] = {}
        self._postponed: dict[Envelope, float] = {}
        self._current: Envelope | None = None
        self._news: Envelope | None = None  # the latest from the source
        self._gathered: News | None = None  # came while it was idle, and did not wake it
        self._unstored: Envelope | None = None  # news whose commit failed
        self._source_scope = trio.CancelScope()
        self._is_in_doubt = False  # a write that seemed to fail may have been committed
        self._has_exited = False
        self._nursery: trio.Nursery

    async def run(self, start: Start) -> None:
        """Handle messages until a step exits, or another process has written the record.

        Senders who are left waiting get `ActorGone`.
        """
        try:
            async with trio.open_nursery() as self._nursery:
                try:
                    await self._handle(Envelope(start))
                    while not self._has_exited:
                        envelope = await self._next()
                        if news := self._gathered:
                            self._gathered, self._current = None, envelope
                            await self._handle(Envelope(news))
                        if envelope:
                            await self._deliver(envelope)
                        await self._deliver_postponed()
                except JournalUnavailable as error:  # from `start`, so nothing was done
                    self._mailbox.close(error)
                except Fenced:
                    pass
                self._nursery.cancel_scope.cancel()
        finally:
            for envelope in filter(None, (self._current, self._news, *self._postponed)):
                envelope.fail(ActorGone())

    @property
    def is_stalled(self) -> bool:
        """Whether its source waits for the journal to work again."""
        return self._unstored is not None

    def confirm(self) -> None:
        """Commit before answering anything more, and so exit if another has taken over."""
        self.interrupt(Flush())

    def interrupt(self, message: Timer) -> None:
        """Handle a message ahead of the mailbox, in place of any timer of its type."""
        self._set_timer(message, -math.inf)
        self._mailbox.wake()

    def follow_clock(self, step: float) -> None:
        """Keep the length of each wait when the clock steps. Stored deadlines follow the clock."""
        for envelope in self._postponed:
            self._postponed[envelope] += step
            if isinstance(envelope.message, Wait):
                envelope.message = evolve(envelope.message, until=envelope.message.until + step)
        for timer in filter(None, map(self._timers.get, (Flush, Leave))):
            self._set_timer(timer.message, timer.at + step)
        self.interrupt(ClockStepped())

    async def _next(self) -> Any:
        """Return a timer that is due, or else the mailbox's next message. None is a wake-up."""
        timer = min(self._timers.values(), key=attrgetter("at"), default=_NEVER)
        if timer.at <= self._now():
            return Envelope(self._timers.pop(type(timer.message)).message)
        wake_at = min((timer.at, *self._postponed.values()))
        return await self._mailbox.receive(self._environment.clock.deadline(wake_at))

    async def _deliver_postponed(self) -> None:
        """Offer each postponed message again, until none is settled, which could free another."""
        waiting = math.inf
        while 0 < len(self._postponed) < waiting:
            waiting = len(self._postponed)
            for envelope in tuple(self._postponed):
                if self._has_exited:
                    return
                del self._postponed[envelope]
                await self._deliver(envelope)

    async def _deliver(self, envelope: Envelope) -> None:
        self._current = envelope
        try:
            if envelope.is_open:
                await self._handle(envelope)
        except JournalUnavailable as error:
            if isinstance(envelope.message, Request):
                envelope.fail(error)
            elif isinstance(envelope.message, News):
                self._unstored = envelope
            else:
                self._set_timer(envelope.message, self._now() + RETRY_PAUSE)
            self._set_timer(Flush(), self._now() + RETRY_PAUSE)
        self._current = None

    async def _handle(self, envelope: Envelope, *, is_last_try: bool = False) -> None:
        state, wanted = self._machine.advance(self.state, envelope.message, self._now())
        commit = commit_in(wanted)
        if commit and self._unstored and self._unstored is not envelope:
            await self._handle(self._unstored, is_last_try=not isinstance(envelope.message, Flush))
            self._unstored = None
            return await self._handle(envelope)
        try:
            if commit and not await self._commit(commit):
                return await self._handle(envelope)
        except JournalUnavailable as error:
            if not (commit and commit.fallback and (is_last_try or isinstance(error, JournalFull))):
                raise
            await self._handle_in_place(envelope, commit.fallback)
            return None
        self.state = state
        self._environment.observe(state)
        if commit and commit.undo and not envelope.is_open:
            return await self._handle(Envelope(commit.undo))
        is_held = [self._perform(effect, envelope) for effect in wanted]
        if not any(is_held):
            envelope.answer(None)
        return None

    async def _handle_in_place(self, envelope: Envelope, fallback: Message) -> None:
        """If the fallback cannot be stored either, it is the first message that is tried again."""
        first, envelope.message = envelope.message, fallback
        try:
            await self._handle(envelope)
        finally:
            envelope.message = first

    async def _commit(self, commit: effects.Commit) -> bool:
        """Write a change. Return false if the step must be taken again, from a newer record."""
        journal, before = self._environment.journal, self.state.stored
        try:
            try:
                await journal.write(commit.change)
            except Fenced:
                found = await journal.get(before.id) if self._is_in_doubt and before.owner else None
                if not found or (found.owner, found.status) != (before.owner, before.status):
                    raise
                # Nobody else writes as this owner, so that was this actor's own earlier write.
                if (state := self.state.rebased(found)) is None:
                    raise
                self.state, self._is_in_doubt = state, False
                return False
        except JournalUnavailable:
            self._is_in_doubt = True
            if commit.undo:
                await self._handle(Envelope(commit.undo))
            if not commit.optional:
                raise
        self._timers.pop(Flush, None)
        return True

    def _perform(self, effect: effects.Effect, envelope: Envelope) -> bool:  # noqa: C901
        """Perform an effect, and say whether it keeps the sender waiting."""
        match effect:
            case effects.CommitLater() if Flush not in self._timers:
                self._set_timer(Flush(), self._now() + self._environment.flush_delay())
            case effects.Reply():
                envelope.answer(effect.answer)
            case effects.Refuse() if isinstance(envelope.message, Request):
                envelope.fail(Refused(self.state.record))
            case effects.Postpone() if isinstance(effect.message, Wait) and self._is_crowded():
                envelope.fail(MailboxFull())
            case effects.Postpone():
                envelope.message, self._postponed[envelope] = effect.message, effect.until
                return True
            case effects.SetTimer():
                self._timers[type(effect.message)] = effect
            case effects.StartSource():
                self._nursery.start_soon(self._run_source)
            case effects.StopSource():
                self._source_scope.cancel()
            case effects.SendUpstream() if self._is_crowded():
                envelope.fail(MailboxFull())
            case effects.SendUpstream():
                # In a task of its own, a slow upstream does not hold up the mailbox, and a caller
                # who leaves cannot cut a frame in half.
                self._nursery.start_soon(self._send_upstream, effect, envelope)
                return True
            case effects.CancelUpstream():
                self._nursery.start_soon(self._cancel_upstream)
            case effects.Exit():
                self._has_exited = True
        return False

    def _is_crowded(self) -> bool:
        sends = len(self._nursery.child_tasks) - 1  # the first is the source
        return max(len(self._postponed), sends) >= self._mailbox.capacity

    def _set_timer(self, message: Message, at: float) -> None:
        self._timers[type(message)] = effects.SetTimer(message, at)

    async def _tell(self, news: News) -> None:
        """Waiting for this news itself would cost every event two more task switches."""
        if self._news and self._news.is_open:
            await self._news.wait()
        is_resting = self._mailbox.is_idle and Flush in self._timers and not self._postponed
        if is_resting and (gathered := self.state.gathered(self._gathered, news)):
            self._gathered = gathered
            return
        self._news = Envelope(news)
        self._mailbox.put(self._news)

    async def _run_source(self) -> None:
        with self._source_scope:
            await self._tell(await self.source.run(self._tell))

    async def _cancel_upstream(self) -> None:
        self._mailbox.put(Envelope(await self.source.cancel()))

    async def _send_upstream(self, effect: effects.SendUpstream, envelope: Envelope) -> None:
        try:
            await self.source.send(effect.message)
            envelope.answer(effect.answer)
        except Exception as error:
            envelope.fail(error)
        finally:
            envelope.fail(SendInterrupted())
