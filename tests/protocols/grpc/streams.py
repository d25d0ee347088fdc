async def drain(stream, items):
    """Add a stream's items to a list until it ends, and return how many were malformed."""
    malformed = 0
    while batch := await stream.receive():
        items += batch.items
        malformed += batch.malformed
    return malformed


def numbers(items):
    return [item["n"] for item in items]
