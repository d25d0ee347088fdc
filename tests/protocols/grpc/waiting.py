import trio


async def until(condition):
    """Wait for what another thread does."""
    with trio.fail_after(30):
        while True:
            if condition():
                return
            await trio.sleep(0.005)


async def drain(stream, items):
    """Add a stream's items to a list until it ends, and return how many were malformed."""
    malformed = 0
    while batch := await stream.receive():
        items += batch.items
        malformed += batch.malformed
    return malformed
