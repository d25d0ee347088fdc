from base64 import b64encode

from crank.protocols.websocket import PROTOCOL
from crank.protocols.websocket.config import WebSocketRequest, WebSocketUpstream
from tests.adapters import open_adapter


def adapter_for(server, **settings):
    return open_adapter(PROTOCOL, WebSocketUpstream(url=server.url, **settings))


def playing(*steps):
    return WebSocketRequest(path="/script", send=[{"script": steps}])


def binary_step(data):
    return {"do": "binary", "with": b64encode(data).decode()}
