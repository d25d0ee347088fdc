"""Clients that leave at the worst moment."""

import trio

from crank.mcp.http.asgi import Exchange


async def test_a_client_that_left_before_its_stream_began_ends_the_block_quietly():
    async def receive():
        return {"type": "http.disconnect"}

    async def send(_event):
        await trio.sleep(0.01)

    with trio.fail_after(30):
        async with Exchange({"headers": []}, receive, send).stream() as writing:
            await trio.sleep_forever()
    assert not writing.cancel_called
