"""A bounded mailbox of questions, each answered once."""

from contextlib import suppress
from typing import Any, Generic, TypeVar

import trio
from attrs import frozen

AnswerT = TypeVar("AnswerT")

CAPACITY = 256


class MailboxFull(Exception):
    """Too many questions are queued or waiting. This one was not taken."""


class ActorGone(Exception):
    """The actor ended before answering, and the question had no effect. Ask its successor."""


class Question(Generic[AnswerT]):
    """A message whose sender waits for an answer."""

    def __init__(self) -> None:
        self._settled = trio.Event()
        self._awaited = False
        self._answer: AnswerT
        self._error: Exception | None = None

    @property
    def is_open(self) -> bool:
        """Whether an answer given now would reach the sender."""
        if self._settled.is_set():
            return False
        # Trio unparks a task in the very call that cancels it, so this is never out of date.
        return not self._awaited or self._settled.statistics().tasks_waiting > 0

    def answer(self, answer: AnswerT) -> None:
        """Answer, unless it is settled already."""
        if not self._settled.is_set():
            self._answer = answer
            self._settled.set()

    def fail(self, error: Exception) -> None:
        """Make the sender raise, unless it is settled already."""
        if not self._settled.is_set():
            self._error = error
            self._settled.set()

    async def wait(self) -> AnswerT:
        """Wait for the answer. Cancelling this closes the question."""
        self._awaited = True
        await self._settled.wait()
        if self._error is not None:
            raise self._error
        return self._answer


@frozen
class MailboxStatistics:
    """A snapshot of a mailbox."""

    queued: int
    capacity: int
    closed: bool


class Mailbox:
    """Many senders, and one actor that takes a question at a time. It outlives restarts."""

    def __init__(self, capacity: int = CAPACITY) -> None:
        self._send, self._receive = trio.open_memory_channel[Question[Any]](capacity)

    async def ask(self, question: Question[AnswerT]) -> AnswerT:
        """Queue a question and wait for its answer. Raises `MailboxFull` or `ActorGone`."""
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            self._send.send_nowait(question)
        except trio.WouldBlock:
            raise MailboxFull from None
        except trio.BrokenResourceError:
            raise ActorGone from None
        return await question.wait()

    async def ask_patiently(self, question: Question[AnswerT]) -> AnswerT:
        """Like `ask`, but wait for room. For the actor's own helpers, which are few."""
        try:
            try:
                self._send.send_nowait(question)
            except trio.WouldBlock:
                await self._send.send(question)
        except trio.BrokenResourceError:
            raise ActorGone from None
        return await question.wait()

    def wake(self) -> None:
        """Make the actor look at the time again, by a question that needs no answer."""
        question = Question[None]()
        question.answer(None)
        with suppress(trio.WouldBlock, trio.BrokenResourceError):  # it is awake, or has ended
            self._send.send_nowait(question)

    async def receive(self, deadline: float) -> Question[Any] | None:
        """Take the next question, or return None at the deadline."""
        with trio.move_on_at(deadline):
            return await self._receive.receive()
        return None

    def close(self, error: Exception | None = None) -> None:
        """Fail what is queued, by default with `ActorGone`, and turn away all that comes later."""
        while self.statistics().queued:  # taking one lets in a sender that waited for room
            self._receive.receive_nowait().fail(error or ActorGone())
        self._receive.close()

    def statistics(self) -> MailboxStatistics:
        """Return a snapshot."""
        channel = self._send.statistics()
        return MailboxStatistics(
            channel.current_buffer_used,
            int(channel.max_buffer_size),
            channel.open_receive_channels == 0,
        )
