"""Carries a POST to the process that holds its HTTP+SSE stream, through the store.

A message has the caller's headers and arguments, which the store must not see. So it is encrypted
under the session's id, and addressed by a digest of that id.
"""

import hashlib
import logging
import secrets
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

import trio

from crank.actors.mailbox import ActorGone
from crank.mcp.wire import NO_MEMORY, Refusal, RpcError, unavailable
from crank.protocols.common.ciphers import decrypt, encrypt
from crank.protocols.common.footprint import cost_to_parse
from crank.protocols.common.jsontext import Json, JsonObject, decode_trusted, encode
from crank.protocols.mcp.vocabulary import INTERNAL_ERROR
from crank.runtime import RuntimeCore
from crank.store.database import StoreUnavailable

logger = logging.getLogger(__name__)

# Takes a POST's `caller`, `toolset`, `headers` and `value`, and its cost. It may raise `RpcError`.
Take: TypeAlias = Callable[[JsonObject, int], None]


def unknown_session() -> Refusal:
    """Return the answer for a session that has ended, never was, or is another caller's."""
    return Refusal(404, "The session is unknown or has ended. Open the event stream again.")


class Relay:
    """Gives each session an id that names this process, and delivers to any such id."""

    def __init__(self, runtime: RuntimeCore) -> None:
        self._node = runtime.node
        self._memory = runtime.memory
        self._timeout = runtime.bounds.store_timeout
        self._local: dict[str, Take] = {}

    @contextmanager
    def receive(self, take: Take) -> Iterator[str]:
        """Yield a new session id, whose POSTs go to `take` during the block."""
        session_id = f"{self._node.id}.{secrets.token_urlsafe(24)}"

        async def answer(request: JsonObject) -> Json:
            text = decrypt(_key(session_id), b64decode(request["sealed"]))
            try:
                with self._memory.hold(request["caller"]) as hold:
                    if not hold.try_resize(cost := cost_to_parse(text)):
                        raise unavailable(NO_MEMORY)
                    take(decode_trusted(text), cost)
            except Refusal as refusal:
                return {"status": refusal.status, "headers": refusal.headers, **refusal.to_json()}
            except RpcError as error:
                return {"status": 400, **error.to_json()}
            return None

        self._local[session_id], self._node.rpc.topics[_topic(session_id)] = take, answer
        try:
            yield session_id
        finally:
            del self._local[session_id], self._node.rpc.topics[_topic(session_id)]

    async def deliver(self, session_id: str, post: JsonObject, cost: int) -> None:
        """Return once the session has taken a POST. Raises `RpcError` or `StoreUnavailable`."""
        if take := self._local.get(session_id):
            take(post, cost)
            return
        owner = session_id.partition(".")[0]
        if owner == self._node.id or not await self._node.is_holder(owner):
            raise unknown_session()
        sealed = b64encode(encrypt(_key(session_id), encode(post)))
        request = {"caller": post["caller"], "sealed": sealed.decode()}
        try:
            with trio.fail_after(self._timeout):
                refusal = await self._node.ask(owner, _topic(session_id), request)
        except ActorGone:
            raise unknown_session() from None
        except StoreUnavailable:
            raise
        except Exception as error:  # that process went away, failed, or is too slow
            logger.warning("a POST was not relayed to %s: %r", owner, error)
            raise Refusal(
                502,
                "The process that holds this session did not answer. Open the event stream again, "
                "and check whether the request took effect before repeating it.",
                code=INTERNAL_ERROR,
            ) from None
        if refusal is not None:
            raise Refusal(**refusal)


def _topic(session_id: str) -> str:
    return "sse." + hashlib.sha256(b"topic " + session_id.encode()).hexdigest()


def _key(session_id: str) -> bytes:
    return hashlib.sha256(b"key " + session_id.encode()).digest()
