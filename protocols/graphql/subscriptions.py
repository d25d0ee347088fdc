"""Subscriptions over `graphql-transport-ws`, and over graphql-sse in distinct connections."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

from crank.protocols.common.contract import Batch, Pause, Stream
from crank.protocols.common.errors import UpstreamError, UpstreamMalformed, UpstreamUnreachable
from crank.protocols.common.footprint import cost_of_batch
from crank.protocols.common.jsontext import (
    Json,
    JsonObject,
    NotJson,
    TooDeep,
    decode_upstream,
    encode,
    to_plain_text,
    to_text,
)
from crank.protocols.common.memory import current_hold
from crank.protocols.graphql.endpoint import item_of, read_result, refusal
from crank.protocols.net.http.client import HttpClient, HttpRequest
from crank.protocols.net.http.response import HttpResponse
from crank.protocols.net.http.sse import SseParser
from crank.protocols.net.websocket.address import Address
from crank.protocols.net.websocket.client import WebSocketClient
from crank.protocols.net.websocket.sockets import Socket

SUBPROTOCOL = "graphql-transport-ws"
SSE_HEADERS = {"content-type": "application/json", "accept": "text/event-stream"}
_ID = "1"  # a connection carries one subscription


class _Subscription(Stream):
    """Gathers events into batches, and holds back an error until those before it are taken."""

    def __init__(self, answer: JsonObject | None = None) -> None:
        """`answer` is the only event, where the server answered as it would a query."""
        self._items: list[Json] = [] if answer is None else [answer]
        self._malformed = 0
        self._ended = answer is not None
        self._error: UpstreamError | None = None

    async def receive(self) -> Batch | None:
        while not (self._items or self._malformed or self._ended):
            try:
                await self._read()
            except UpstreamError as error:
                self._ended, self._error = True, error
        if self._items or self._malformed:
            batch = Batch(self._items, self._malformed)
            self._items, self._malformed = [], 0
            return batch
        if self._error is not None:
            raise self._error
        return None

    async def _read(self) -> None:
        """Wait for what the upstream sends next, and take it in."""
        raise NotImplementedError

    def _add(self, response: Json) -> None:
        item = item_of(response)
        if item is None:
            self._malformed += 1
        else:
            self._items.append(item)


class _OverSocket(_Subscription):
    def __init__(self, socket: Socket) -> None:
        super().__init__()
        self._socket = socket
        self._acknowledged = False
        self._owes_pong = False

    @property
    def has_partial(self) -> bool:
        return self._socket.left_unread

    async def start(self, parameters: JsonObject | None, operation: JsonObject) -> None:
        await self._send(type="connection_init", payload=parameters or {})
        while not self._acknowledged:
            await self._read()
            if self._ended:
                raise UpstreamUnreachable(
                    "The upstream closed the WebSocket without accepting the connection. The "
                    "operator should check `subscriptions.connection_params`."
                )
        await self._send(id=_ID, type="subscribe", payload=operation)
        self._socket.on_close = [to_text({"id": _ID, "type": "complete"})]

    async def _send(self, **message: Json) -> None:
        # On a closed socket, the next read says why it closed.
        with suppress(UpstreamError):
            await self._socket.send(to_plain_text(message))

    async def _read(self) -> None:
        if self._owes_pong:
            await self._send(type="pong")
            self._owes_pong = False
        received = await self._socket.receive()
        if received is None:
            self._ended = True
            return
        self._malformed += received.oversized
        for message in received.messages:
            if not self._ended:
                self._take(_parse(message.encode() if isinstance(message, str) else message))

    def _take(self, message: Json) -> None:
        match message.get("type") if isinstance(message, dict) else None:
            case "next":
                self._add(message.get("payload"))
            case "error" | "connection_error":
                self._socket.on_close = ()
                raise refusal(message.get("payload"))
            case "complete":
                self._socket.on_close = ()
                self._ended = True
            case "connection_ack":
                self._acknowledged = True
            case "ping":
                self._owes_pong = True
            case "pong":
                pass
            case _:
                self._malformed += 1


class _OverEvents(_Subscription):
    def __init__(self, response: HttpResponse, max_message_bytes: int) -> None:
        super().__init__()
        self._response = response
        self._parser = SseParser(max_message_bytes)

    @property
    def has_partial(self) -> bool:
        return self._parser.has_partial

    def pace(self, pause: Pause) -> None:
        self._response.pace(pause)

    async def _read(self) -> None:
        chunk = await self._response.read_chunk()
        # Some servers leave the data line out of `complete`, so a proper end must do as well.
        self._ended = not chunk
        events = self._parser.feed(chunk)
        cost = cost_of_batch([data for _, _, data in events])
        await current_hold.get().resize(self._parser.held + cost)
        self._malformed += self._parser.oversized
        self._parser.oversized = 0
        for name, _, data in events:
            if name == b"complete":
                self._ended = True
                return
            if name in (b"next", b"message") and data:
                self._add(_parse(data))


def _parse(text: bytes) -> Json:
    try:
        return decode_upstream(text)
    except (NotJson, TooDeep):
        return None


@asynccontextmanager
async def subscribe_over_websocket(
    client: WebSocketClient,
    address: Address,
    headers: Mapping[str, str],
    parameters: JsonObject | None,
    operation: JsonObject,
) -> AsyncIterator[Stream]:
    """Subscribe on entry, and tell the server on exit that the subscription is over."""
    async with client.connect(address, headers, subprotocols=[SUBPROTOCOL]) as socket:
        if socket.subprotocol != SUBPROTOCOL:
            raise UpstreamMalformed(
                f"The upstream does not speak {SUBPROTOCOL}. The operator should check "
                "`subscriptions.url`, or try `subscriptions.transport: sse`."
            )
        subscription = _OverSocket(socket)
        await subscription.start(parameters, operation)
        yield subscription


@asynccontextmanager
async def subscribe_over_sse(
    client: HttpClient, headers: Mapping[str, str], operation: JsonObject, max_message_bytes: int
) -> AsyncIterator[Stream]:
    """Subscribe on entry. Closing the connection on exit ends the subscription."""
    request = HttpRequest("POST", client.url, {**SSE_HEADERS, **headers}, encode(operation))
    async with client.open(request, stream=True) as response:
        if response.ok and response.media_type == "text/event-stream":
            yield _OverEvents(response, max_message_bytes)
        else:
            yield _Subscription(await read_result(response))
