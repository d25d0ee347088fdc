"""This process among those that share the store: its lease, and asking the others."""

import logging
import math
import os
import secrets
import socket
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import trio

from crank.actors.mailbox import ActorGone, Question
from crank.actors.supervisor import Supervisor
from crank.errors import ToolError
from crank.protocols.jsontext import Json, JsonObject
from crank.store.database import StoreUnavailable
from crank.store.opening import Store

logger = logging.getLogger("crank.node")

LEASE = 10.0
RENEW_INTERVAL = 2.0
MAX_QUESTIONS = 10_000  # from other nodes, being answered at once
_LIVENESS_CHECK = 0.25


class NoAnswer(Exception):
    """The node went away with a question, which it may or may not have acted on."""


class Node:
    """Takes its lease the first time that it needs one, so a plain call writes nothing."""

    def __init__(self, store: Store, supervisor: Supervisor, *, long_lived: bool) -> None:
        self.id = f"node_{secrets.token_hex(8)}"
        self.takes_over = long_lived
        self.facts: JsonObject = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "machine": _machine(),
            "long_lived": long_lived,
        }
        self.answer: Callable[[JsonObject], Awaitable[Json]]  # how questions from others are met
        self._store = store
        self._supervisor = supervisor
        self._joined = False
        self._renewed_at = -math.inf
        self._steady_from = -math.inf
        self._alive: tuple[float, dict[str, JsonObject]] = (-math.inf, {})
        self._asked: dict[str, Question[JsonObject]] = {}
        self._answering = 0
        self._tasks = trio.CancelScope()

    async def join(self) -> None:
        """Hold a lease from now on."""
        if not self._joined:
            await self._renew()
        if not self._joined:
            self._joined = True
            self._supervisor.spawn("lease", self._stay)

    async def leave(self) -> None:
        """Give up the lease, so that others need not wait for it to run out."""
        self._tasks.cancel()
        if self._joined:
            await self._store.nodes.leave(self.id)

    @property
    def is_steady(self) -> bool:
        """Whether this node can trust a lapsed lease to mean a dead node.

        After the store was away, or this process frozen, the others get time to renew theirs.
        """
        now = trio.current_time()
        return not self._joined or self._steady_from <= now < self._renewed_at + LEASE / 2

    async def alive(self, max_age: float = 0.0) -> dict[str, JsonObject]:
        """Return the facts of each node that holds a lease and is not known to be dead."""
        asked_at = trio.current_time()
        if asked_at - self._alive[0] >= max_age:
            leased = await self._store.nodes.leased()
            living = {node: facts for node, facts in leased.items() if not self._has_died(facts)}
            self._alive = (asked_at, living)
            return living
        return self._alive[1]

    async def is_alive(self, node: str) -> bool:
        """Say whether a node lives. A recent yes is trusted; a no is always fresh."""
        return node in await self.alive(_LIVENESS_CHECK) or node in await self.alive()

    async def ask(self, node: str, body: JsonObject) -> Json:
        """Have another node answer a question. Raises `ToolError`, `ActorGone` or `NoAnswer`."""
        await self.join()
        number = secrets.token_hex(8)
        question = self._asked[number] = Question()
        try:
            await self._store.nodes.post(node, {"from": self.id, "number": number, "ask": body})
            while True:
                with trio.move_on_after(_LIVENESS_CHECK):
                    reply = await question.wait()
                    break
                if not await self.is_alive(node):
                    raise NoAnswer
        finally:
            del self._asked[number]
        if "error" in reply:
            raise ToolError.from_json(reply["error"])
        if "answer" not in reply:
            raise ActorGone
        return reply["answer"]

    async def _renew(self) -> None:
        await self._store.nodes.renew(self.id, LEASE, self.facts)
        now = trio.current_time()
        if self._joined and now - self._renewed_at > LEASE / 2:
            self._steady_from = now + 2 * RENEW_INTERVAL
        self._renewed_at = now

    async def _stay(self) -> None:
        with self._tasks:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(repeat, self._renew, RENEW_INTERVAL)
                if self._store.database.backend.shared:
                    await repeat(partial(self._read_mail, nursery), 0)

    async def _read_mail(self, nursery: trio.Nursery) -> None:
        for letter in await self._store.nodes.collect(self.id):
            if "ask" in letter:
                nursery.start_soon(self._reply_to, letter)
            elif question := self._asked.get(letter["number"]):
                question.answer(letter)

    async def _reply_to(self, letter: JsonObject) -> None:
        reply = {"number": letter["number"]}
        self._answering += 1
        try:
            if self._answering <= MAX_QUESTIONS:
                reply["answer"] = await self.answer(letter["ask"])
        except ToolError as error:
            reply["error"] = error.to_json()
        except ActorGone:
            pass  # a reply with nothing in it makes the sender look again
        finally:
            self._answering -= 1
        try:
            await self._store.nodes.post(letter["from"], reply)
        except StoreUnavailable as error:
            logger.warning("could not answer another node: %s", error)

    def _has_died(self, facts: JsonObject) -> bool:
        """A process on this machine is known to be dead before its lease runs out."""
        machine = self.facts["machine"]
        if machine is None or facts.get("machine") != machine:
            return False
        try:
            os.kill(facts["pid"], 0)
        except ProcessLookupError:
            return True
        except PermissionError:
            pass  # it is there, and another user's
        return False


async def repeat(chore: Callable[[], Awaitable[object]], interval: float) -> None:
    """Do a chore for ever, pausing before each turn. A failure is logged, once in a row."""
    failing = False
    while True:
        await trio.sleep(max(interval, 1.0) if failing else interval)
        try:
            await chore()
        except StoreUnavailable as error:
            if not failing:
                logger.warning("the store is unavailable: %s", error)
            failing = True
        except Exception:
            if not failing:
                logger.exception("a background task failed")
            failing = True
        else:
            failing = False


def _machine() -> str | None:
    """Name the space in which this process's id means this process, where the system tells."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return None
