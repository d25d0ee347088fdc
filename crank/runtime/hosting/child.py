"""The supervised child that runs one session's or job's actor, again after a crash."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import nullcontext, suppress
from typing import Any, Generic

import trio
from attrs import frozen

from crank.actors.actor import RETRY_PAUSE, Actor, Envelope, Environment, Fenced, JournalUnavailable
from crank.actors.machine import commit_in
from crank.actors.mailbox import ActorGone, Mailbox
from crank.actors.messages import Failed, HandOver, Message, Request, Start
from crank.actors.records import Failure, RecordT, failure
from crank.runtime.calls.requests import caller_from
from crank.runtime.catalog.binding import BoundOperation
from crank.runtime.catalog.configuration import Configuration
from crank.runtime.hosting.kind import Kind
from crank.runtime.sources.invocation import Invocation
from crank.store.records import Recovery

_OTHER_HEADERS = failure(
    "interrupted",
    "The gateway was restarted, and the headers that this work forwarded to the upstream, or the "
    "identity that it had there, did not come again, so it was not continued. What it did upstream "
    "may have taken effect: check there before starting it again.",
)


@frozen
class Host:
    """What the children of one pool share."""

    kind: Kind[Any]
    configuration: Configuration
    environment: Environment
    rebuilds: trio.Semaphore  # bounds those that are read from the store at once
    on_end: Callable[["ActorChild[Any]"], None]


class ActorChild(Generic[RecordT]):
    """A mailbox, and one actor after another. `work` is given if it was started in this process."""

    def __init__(
        self, host: Host, record: RecordT, owner: str | None, work: Invocation | None = None
    ) -> None:
        self.name: str = record.id
        self.mailbox = Mailbox(host.configuration.bounds.mailbox)
        self.owner = owner
        self.work = work
        self.bound: BoundOperation | None = None
        self.actor: Actor[Any] | None = None
        self.headers: Mapping[str, str] = {}  # of the request for which stored work is resumed
        self.kept: Recovery | None = None  # if that has been read for it already
        self._identity = work.call.identity if work else None
        self._obstacle: Failure | None = None
        self._host = host
        self._records = host.kind.records
        self._record = record
        self._ended = trio.Event()
        self._requests = 0
        self._use(work.bound if work else None)

    @property
    def record(self) -> RecordT:
        """The record as last committed."""
        return self.actor.state.stored if self.actor else self._record

    async def ask(self, request: Request) -> Any:
        """Return the actor's answer. Raises `Refused`, `MailboxFull` or `ActorGone`."""
        return await self._ask(self.mailbox.ask, request)

    def renew(self, headers: Mapping[str, str]) -> None:
        """Give work that outlives its caller's token the one with which the caller has come now."""
        if (own := self._identity) and own.token:
            now = caller_from(own.name, headers)
            if now.token and now.claims["sub"] == own.claims["sub"]:
                own.token = now.token

    async def run(self) -> None:
        """Run an actor. After a crash, the next is built from the store, as after a restart."""
        kind = self._host.kind
        try:
            if self.actor and not await self._read_again():
                return
            async with nullcontext() if self.work else self._host.rebuilds:
                record, (work, kept) = self.record, await self._recover()
                recovered = work is None or kind.is_recovered(record, self.work is not None)
                state, source = await kind.build(record, self.bound, work, kept, recovered)
                del kept  # or its items would outlast the buffer's
        except JournalUnavailable as error:
            self.mailbox.close(error)
        except Fenced:
            pass
        else:
            source.is_awaited = self._is_asked
            machine = self._records.machine
            self.actor = Actor(machine, state, source, self.mailbox, self._host.environment)
            await self.actor.run(Start(self.owner, recovered, self._obstacle))

    async def give_up(self) -> None:
        """Fail work whose actor keeps crashing, by the same steps but without an actor."""
        if not (await self._read_again() and self.record.is_live):
            return
        machine, now = self._records.machine, self._host.environment.clock.now()
        reason = f"The {self._host.kind.noun} kept crashing. Tell the gateway's operator."
        state = machine.state_of(self.record)
        for message in (Start(None), Failed(failure("internal", reason))):
            state, effects = machine.advance(state, message, now)
            if commit := commit_in(effects):
                await self._records.write(commit.change)

    def ended(self) -> None:
        """Make way for a successor."""
        self.mailbox.close()
        self._host.on_end(self)
        self._use(None)
        self._ended.set()

    async def hand_over(self, until: float) -> None:
        """End the actor, leaving its work for a successor, and wait until it has gone."""
        while not self._ended.is_set():  # the successor of an actor that crashes is asked again
            try:
                with suppress(ActorGone):
                    await self._ask(self.mailbox.ask_when_free, HandOver(until))
                    await self._ended.wait()
            except JournalUnavailable:
                await trio.sleep(RETRY_PAUSE)

    async def _ask(self, ask: Callable[[Envelope], Awaitable[Any]], request: Message) -> Any:
        self._requests += 1
        try:
            if self.actor:
                await self.actor.source.catch_up()
            return await ask(Envelope(request))
        finally:
            self._requests -= 1

    def _is_asked(self) -> bool:
        return self._requests > 0

    async def _read_again(self) -> bool:
        record = await self._records.get(self.name)
        if record is None or record.owner != self.owner:
            return False
        self._record, self.actor = record, None
        return True

    async def _recover(self) -> tuple[Invocation | None, Recovery]:
        """Return the work, as given or as stored, and what was kept of it. None cannot be run."""
        record, kept, self.kept = self.record, self.kept, None
        if self.work and record.version == 0:
            return self.work, Recovery()
        if not (kept := kept or (await self._records.recoveries([record])).get(record.id)):
            raise Fenced(record.id)
        if self.work:
            return self.work, kept
        plan = kept.plan
        self._use(self._host.configuration.rebind(record.operation, plan and plan["operation"]))
        if not (plan and self.bound):
            return None, kept
        work = Invocation.resumed(record, plan, self.bound, self.headers)
        self._identity = work.call.identity if work else None
        self._obstacle = None if work else _OTHER_HEADERS
        return work, kept

    def _use(self, bound: BoundOperation | None) -> None:
        """Hold an operation's upstream open, in place of any other."""
        if bound:
            bound.hold()
        if self.bound:
            self.bound.release()
        self.bound = bound
