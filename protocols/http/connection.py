"""One HTTP/1.1 connection, on h11.

httpx and httpcore are built on h11 too. Their layers cost a call more than h11 itself does, and
Crank has no use for what they add: a pool, cookies and a timeout for each read.
"""

from collections.abc import Mapping
from typing import NamedTuple

import h11

from crank.protocols.http.failures import Disconnected, NotHttp, ProxyRefused
from crank.protocols.http.sockets import Wire

MAX_HEAD_BYTES = 100 * 1024

_END = h11.EndOfMessage()
_UNFINISHED = (h11.SEND_BODY, h11.ERROR)


class Outgoing(NamedTuple):
    """A request as it is sent: `headers` has its host and its length."""

    method: str
    target: str
    headers: Mapping[str, str]
    body: bytes | None = None


class Forwarding(NamedTuple):
    """What a proxy needs in each request that it passes on in the clear."""

    origin: str
    headers: Mapping[str, str]


class Connection:
    """Carries one exchange at a time, and raises `WireError`."""

    def __init__(self, wire: Wire, forwarding: Forwarding | None = None) -> None:
        self.wire = wire
        self._forwarding = forwarding
        self._http = h11.Connection(h11.CLIENT, MAX_HEAD_BYTES)
        self.reusable = False  # the last reply was read to its end, and the server means to stay

    async def send(self, request: Outgoing) -> h11.Response:
        """Send a request, in one piece, and return the reply's head."""
        self.reusable = False
        await self.wire.send(self._encode(request))
        while True:
            event = self._next_event()
            if isinstance(event, h11.Response):
                return event
            if event is h11.NEED_DATA:
                if not (data := await self.wire.receive()):
                    raise Disconnected
                self._http.receive_data(data)
            elif event is h11.PAUSED:  # it has switched protocols
                raise NotHttp

    async def receive(self) -> bytes:
        """Return as much more of the body as has arrived, or nothing at its end."""
        http, pieces = self._http, []
        while http.their_state in _UNFINISHED:
            event = self._next_event()
            if isinstance(event, h11.Data):
                pieces.append(event.data)
            elif event is not h11.NEED_DATA:
                self._finish()
            elif pieces:
                break
            else:
                http.receive_data(await self.wire.receive())
        return b"".join(pieces)

    def detach(self) -> Wire:
        """Give up the wire, which goes on from the end of the reply's head."""
        self.wire.put_back(self._http.trailing_data[0])
        return self.wire

    async def tunnel(self, authority: str, headers: Mapping[str, str]) -> None:
        """Have a proxy join the wire to a host and port."""
        head = await self.send(Outgoing("CONNECT", authority, {"host": authority, **headers}))
        if head.status_code >= 300:
            raise ProxyRefused(head.status_code)

    def _encode(self, request: Outgoing) -> bytes:
        method, target, headers, body = request
        if self._forwarding:
            target = self._forwarding.origin + target
            headers = {**self._forwarding.headers, **headers}
        fields = [(name.encode(), text.encode(errors="replace")) for name, text in headers.items()]
        send = self._http.send
        try:
            head = send(h11.Request(method=method, target=target, headers=fields))
            return head + (send(h11.Data(body)) if body else b"") + send(_END)
        except h11.LocalProtocolError:
            raise NotHttp from None

    def _next_event(self) -> object:
        try:
            return self._http.next_event()
        except h11.RemoteProtocolError:
            raise NotHttp from None

    def _finish(self) -> None:
        http = self._http
        # Bytes past the reply's end would be taken for the next caller's reply.
        if http.our_state is http.their_state is h11.DONE and not http.trailing_data[0]:
            http.start_next_cycle()
            self.reusable = True
