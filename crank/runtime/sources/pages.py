"""A list that comes in pages, as one stream of its elements."""

import hashlib
from typing import Any, NamedTuple

import trio
from attrs import evolve

from crank.protocols.common.concurrency import run_sized
from crank.protocols.common.contract import Batch, Call, Reply, Stream
from crank.protocols.common.errors import UpstreamError, UpstreamMalformed
from crank.protocols.common.expressions import Expression
from crank.protocols.common.jsontext import Json, encode
from crank.protocols.common.memory import current_hold
from crank.protocols.common.templates import ABSENT, Scope, only
from crank.runtime.catalog.binding import BoundOperation, Continuation
from crank.runtime.sources.calling import backoff, call_once, holds
from crank.runtime.sources.invocation import SecretToken

FAILED = "The upstream says that the work failed."
_LACKS = (
    "Page {} says that there is more, but lacks {}. The operator should check `execution.pages`."
)
_REPEATS = (
    "Page {} leads to a page that was read already, so the list cannot be read to its end. The "
    "operator should check `execution.pages.next`."
)


class Position(NamedTuple):
    """What the next request is made from. As a list, it is a resume token.

    It has no keys of its own, which an operator's `redact` could match.
    """

    page: Json = None  # of the last reply, what the request uses
    last: Json = None  # the same, of its last element
    item_count: int = 0
    page_count: int = 0
    address: str | None = None
    digest: str = ""  # of the last page's elements
    fault: str | None = None  # why the list cannot be read on from here

    def scope(self, call: Call[Any]) -> Scope:
        """Return a call's scope with these values in it."""
        count = {"items": self.item_count, "pages": self.page_count}
        count["next_page"] = self.page_count + 1
        return call.scope.extended(page=self.page, last=self.last, count=count)

    def lacks(self, following: Continuation, call: Call[Any]) -> str | None:
        """Name a value that the next request needs, and that is absent, null or empty."""
        scope = self.scope(call)
        needed = (each for each in following.used if each.is_upstreams and each.source != "steps")
        empty: Json = (ABSENT, None, "", [], {})
        values = ((each.text, scope.look_up(evolve(each, filters=()))) for each in needed)
        return next((text for text, value in values if value in empty), None)


async def elements_of(
    reply: Reply, expression: str, bound: BoundOperation, call: Call[Any]
) -> tuple[Json, Json]:
    """Return what an expression picks from a redacted reply, and from the raw one.

    Redaction comes first, since a rule may name keys that are above an element.
    """
    if reply.media and reply.value is None:
        raise UpstreamMalformed(
            "The reply is binary, so it has no items. The operator should check the request, or "
            "set `output.as: json`."
        )
    match reply.value:
        case {"data": _, "errors": [_, *_] as errors} if (
            expression != "@" and not bound.operation.output.failed
        ):
            raise UpstreamError(
                "The reply has errors beside its data, so its items may be incomplete. See "
                "`details.errors`. The operator can say which errors count with `output.failed`.",
                details={"errors": errors},
            )
    clean = bound.shaper.for_call(call).clean
    pick = Expression(expression).bound(call.scope, clean).search

    def both() -> tuple[Json, Json]:
        cleaned = clean(reply.value)
        picked = pick(cleaned)
        return picked, picked if cleaned is reply.value else pick(reply.value)

    return await run_sized(current_hold.get().size // 8, both)


def not_a_list(key: str, reply: Reply) -> UpstreamMalformed:
    """Return the error for a reply in which the operator's expression finds no list."""
    return UpstreamMalformed(
        f"`execution.{key}.items` finds no list in the reply, which `details.reply` has. The "
        "operator should correct it; if the upstream leaves an empty list out, add ` || `[]``.",
        details={"reply": reply.value},
    )


class Polled(Stream):
    """A stream made of calls. It is open once the first has been answered."""

    _first: Batch | None = None
    _token: type[list[Json]] = list

    def _last_of(self, following: Continuation, clean: list[Json], raw: list[Json]) -> Json:
        """Return what the next request uses of the last element.

        Out of its reply, a redacted value may no longer be recognised, so it is noted here.
        """
        paths = following.paths("last")
        last = only(raw[-1], paths)
        if not clean or last != only(clean[-1], paths):
            self._token = SecretToken
        return last

    async def open(self) -> None:
        """Make the first call. Raises `UpstreamError`."""
        self._first = await self._fetch()

    async def receive(self) -> Batch | None:
        first, self._first = self._first, None
        return first or await self._next()

    async def _fetch(self) -> Batch:
        raise NotImplementedError

    async def _next(self) -> Batch | None:
        raise NotImplementedError


class Pages(Polled):
    """Each batch is a page, fetched when it is asked for."""

    def __init__(self, bound: BoundOperation, call: Call[Any], resume: Json = None) -> None:
        assert bound.execution.pages is not None
        self._settings = bound.execution.pages
        self._following = bound.continuation("pages", "next")
        self._bound = bound
        self._call = call
        self._position = Position(*resume or ())
        self._has_ended = False
        # By a hash of each request that was made, the digest of the page that asked for it.
        self._asked = {self._request_at(self._position): self._position.digest} if resume else {}

    async def _next(self) -> Batch | None:
        refusals, bounds = 0, self._bound.link.bounds
        while not self._has_ended:
            if fault := self._position.fault:
                raise (UpstreamError if fault == FAILED else UpstreamMalformed)(fault)
            try:
                return await self._fetch()
            except UpstreamError as error:
                may_wait = error.retry_after is not None and self._bound.idempotent
                is_limited = error.details.get("status") == 429 or may_wait
                if not is_limited or refusals >= bounds.page_refusals:
                    error.details["page"] = self._position.page_count + 1
                    raise
                pause = backoff(
                    self._bound.link.upstream.retries.backoff, refusals, error.retry_after
                )
            refusals += 1
            await trio.sleep(pause)
        return None

    async def _fetch(self) -> Batch:
        bound, call, before = self._bound, self._call, self._position
        if before.page_count and self._following:
            call = evolve(call, request=self._following.request, scope=before.scope(call))
        elif before.page_count:
            call = evolve(call, address=before.address)
        reply = await call_once(bound, call, bound.execution.effective_timeout)
        items, raw = await elements_of(reply, self._settings.items, bound, call)
        more = holds(self._settings.more, reply.value, call) if self._settings.more else None
        page = only(reply.value, self._following.paths("page")) if self._following else None
        if items is None and _has_only(reply.value, page):
            items = raw = []
        if not isinstance(items, list) or not isinstance(raw, list):
            raise not_a_list("pages", reply)
        after = Position(page, None, before.item_count + len(items), before.page_count + 1)
        after = after._replace(digest=hashlib.sha256(encode(items)).hexdigest()[:16])
        if self._following:
            last = self._last_of(self._following, items, raw) if raw else before.last
            after = after._replace(last=last)
            lacking = after.lacks(self._following, call)
        else:
            after = after._replace(address=reply.next_address)
            lacking = None if reply.next_address else 'a `Link` with rel="next"'
        if more is None:
            more = bool(items) and (lacking is None or reply.next_address is not None)
        # An upstream that ignores a page's number gives the same page for every request.
        if after.digest == before.digest and items and isinstance(items[0], dict):
            raise UpstreamMalformed(_REPEATS.format(before.page_count))
        if more:
            after = after._replace(fault=self._fault_at(after, lacking))
        self._position, self._has_ended = after, not more
        return Batch(items, resume=self._token(after), is_last=not more)

    def _fault_at(self, position: Position, lacking: str | None) -> str | None:
        """Say why there is no way on from a page. Raise if the page itself was read already."""
        if lacking:
            return _LACKS.format(position.page_count, lacking)
        request = self._request_at(position)
        if self._asked.get(request) == position.digest:
            raise UpstreamMalformed(_REPEATS.format(position.page_count - 1))
        if request in self._asked:
            return _REPEATS.format(position.page_count)
        self._asked[request] = position.digest
        if len(self._asked) > self._bound.link.bounds.pages_remembered:
            del self._asked[next(iter(self._asked))]
        return None

    def _request_at(self, position: Position) -> int:
        scope, used = position.scope(self._call), self._following.used if self._following else ()
        values = [value for each in used if (value := scope.look_up(each)) is not ABSENT]
        return hash(encode([position.address, values]))


def _has_only(reply: Json, needed: Json) -> bool:
    """Say whether a reply holds no text, number or list beyond what the next request needs.

    Many APIs leave an empty list out. In any other reply, a missing list is a fault.
    """
    if isinstance(reply, dict):
        known = needed if isinstance(needed, dict) else {}
        return all(_has_only(child, known.get(key)) for key, child in reply.items())
    return not reply or reply == needed or reply is True
