import pytest

from fixtures import websocket


@pytest.fixture
def server():
    with websocket.serve() as running:
        yield running
