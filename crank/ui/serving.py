"""Serves the UI's files. They hold no data, so they need no token."""

import hashlib
from functools import cache
from pathlib import Path

import trio
from quart import Blueprint, Response, abort, request

STATIC = Path(__file__).parent / "static"

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cache-Control": "no-cache",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
# Not the system's table, which on some machines calls a script plain text.
_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".json": "application/json",
    ".svg": "image/svg+xml",
}


def ui_routes() -> Blueprint:
    """Return the page at `/`, and its files under `/ui/`."""
    routes = Blueprint("ui", __name__)

    @routes.get("/")
    @routes.get("/ui/<path:name>")
    async def file(name: str = "index.html") -> Response:
        files = await trio.to_thread.run_sync(_files)
        if name not in files:
            abort(404)
        content, tag = files[name]
        headers = _HEADERS | {"ETag": f'"{tag}"'}
        if request.if_none_match.contains_weak(tag):
            return Response(b"", 304, headers)
        media_type = _TYPES[Path(name).suffix]
        return Response(content, 200, headers, content_type=f"{media_type}; charset=utf-8")

    return routes


@cache
def _files() -> dict[str, tuple[bytes, str]]:
    """Read them all once, so that no request's path ever reaches the file system."""
    paths = (path for path in STATIC.rglob("*") if path.suffix in _TYPES)
    contents = {path.relative_to(STATIC).as_posix(): path.read_bytes() for path in paths}
    return {name: (data, hashlib.sha256(data).hexdigest()[:16]) for name, data in contents.items()}
