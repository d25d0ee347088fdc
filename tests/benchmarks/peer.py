"""FastMCP at its fastest: stateless, JSON replies, no output validation, uvloop and httptools.

It runs in an environment of its own (peer.txt): `python peer.py UPSTREAM_URL [tuned]`.
"""

import gc
import socket
import sys

import httpx2
import uvicorn
from fastmcp import FastMCP

GET_ITEM = {
    "operationId": "get_item",
    "parameters": [
        {"in": "path", "name": "id", "schema": {"type": "integer"}, "required": True},
        {"in": "query", "name": "kb", "schema": {"type": "integer"}},
    ],
    "responses": {
        "200": {
            "description": "The item.",
            "content": {"application/json": {"schema": {"type": "object"}}},
        }
    },
}


def serve(upstream, collector="stock"):
    description = {
        "openapi": "3.1.0",
        "info": {"title": "Shop", "version": "1"},
        "paths": {"/items/{id}": {"get": GET_ITEM}},
    }
    pool = httpx2.Limits(max_connections=100, max_keepalive_connections=100)
    client = httpx2.AsyncClient(base_url=upstream, limits=pool, trust_env=False)
    gateway = FastMCP.from_openapi(description, client=client, validate_output=False)
    config = uvicorn.Config(
        gateway.http_app(stateless_http=True, json_response=True),
        loop="uvloop",
        http="httptools",
        log_level="critical",
        access_log=False,
    )
    if collector == "tuned":
        gc.collect()
        gc.freeze()
        gc.set_threshold(50_000, 20, 100)
    listening = socket.create_server(("127.0.0.1", 0), backlog=2048)
    print(f"serving at http://127.0.0.1:{listening.getsockname()[1]}/mcp", flush=True)
    uvicorn.Server(config).run([listening])


if __name__ == "__main__":
    serve(*sys.argv[1:])
