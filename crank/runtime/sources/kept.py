"""Keeping what an answer had no room for."""

import hashlib
import logging
from typing import NamedTuple

from crank.actors.clock import Clock
from crank.output.budget import fit_items
from crank.protocols.common.ciphers import decrypt, encrypt
from crank.protocols.common.concurrency import run_sized
from crank.protocols.common.jsontext import Json, JsonObject, encode, encode_canonical
from crank.runtime.calls.handles import new_handle
from crank.runtime.catalog.configuration import Configuration
from crank.store.database import StoreUnavailable
from crank.store.results import CutResult, CutResults

logger = logging.getLogger("crank.runtime")


class Owner(NamedTuple):
    """Who may read what is kept, through which operation, and for how long."""

    operation: str
    caller: str
    retention: float


class Kept:
    """Stores data until its retention is over, or newer data needs the room."""

    def __init__(self, results: CutResults, clock: Clock, configuration: Configuration) -> None:
        self._results = results
        self._clock = clock
        self._configuration = configuration

    async def keep(self, data: bytes, owner: Owner, key: str | None = None) -> str | None:
        """Return the `result_id` of a result for `crank_read`, or None if it cannot be stored."""
        now, limits = self._clock.now(), self._configuration.catalog.workspace.limits
        if len(data) > limits.results_bytes:
            logger.warning("a result of %s is larger than `limits.results_bytes`", owner.operation)
            return None
        kept = CutResult(
            id=key or new_handle("res"),
            operation=owner.operation,
            caller=owner.caller,
            created_at=now,
            expires_at=now + owner.retention,
            result=data,
        )
        try:
            await self._results.keep(kept, limits.results_bytes)
        except StoreUnavailable as error:
            logger.warning("the rest of a result of %s is not kept: %s", owner.operation, error)
            return None
        return kept.id

    async def fit(
        self, payload: JsonObject, max_bytes: int, owner: Owner, max_items: int | None = None
    ) -> JsonObject:
        """Fit a payload that has `items`. What is cut is kept whole, under the same paths."""
        items = payload["items"]
        size = len(encode(payload))
        if len(items[:max_items]) == len(items) and size <= max_bytes:
            return payload
        contents = {key: payload[key] for key in ("items", "summary") if key in payload}
        result_id = await self.keep(encode(contents), owner)
        if result_id:
            payload = payload | {"result_id": result_id}
        note = {"path": "items", "kept": len(items), "total": len(items)}
        room = max_bytes - len(encode({"omitted": [note]})) * (len(items) > 1)
        payload = payload | {"items": items[:max_items], "truncated": True}
        payload = await run_sized(size, fit_items, payload, room)
        if len(payload["items"]) < len(items):
            note["kept"] = len(payload["items"])
            payload["omitted"] = [*payload.get("omitted", ()), note]
        return payload

    async def seal(self, data: bytes, owner: Owner, context: Json) -> str | None:
        """Return a token that opens the data, for this owner in this context.

        The data may hold a credential, so it is encrypted under the token, which is not stored.
        """
        token = new_handle("next")
        name, key = _keys([token, owner.operation, owner.caller, context])
        return await self.keep(encrypt(key, data), owner, name) and token

    async def unseal(self, token: str, owner: Owner, context: Json) -> bytes | None:
        """Return what was sealed, unless it has expired or anything differs."""
        name, key = _keys([token, owner.operation, owner.caller, context])
        kept = await self._results.get(name)
        if kept is None or kept.expires_at <= self._clock.now():
            return None
        return decrypt(key, kept.result)


class NothingKept(Kept):
    """For work that has no store."""

    def __init__(self) -> None:
        pass

    async def keep(self, data: bytes, owner: Owner, key: str | None = None) -> None:
        return None

    async def unseal(self, token: str, owner: Owner, context: Json) -> None:
        return None


def _keys(secret: Json) -> tuple[str, bytes]:
    """Return a row's id, which has no handle's form, and the key to its contents."""
    digest = hashlib.sha512(encode_canonical(secret)).digest()
    return digest[:32].hex(), digest[32:]
