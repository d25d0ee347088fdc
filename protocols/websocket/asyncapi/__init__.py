"""Importing AsyncAPI 2 and 3 descriptions of WebSocket servers."""
