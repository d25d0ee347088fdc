"""The Streamable HTTP transport, as a plain ASGI app."""
