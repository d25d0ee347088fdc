import pytest

from crank.embedding.runtime import open_runtime
from crank.errors import ToolError
from fixtures.rest_http import HttpServer, serve
from tests.imports import openapi


@pytest.fixture
def send(bench):
    async def send(operation, arguments, path="/a", item=None, **root):
        paths = {path: {"post": {"operationId": "op", **operation}, **(item or {})}}
        async with serve(HttpServer({})) as server:
            server.answer("v1", body={})
            await bench.run(openapi(paths, **root), url=f"{server.url}/v1")
            async with open_runtime(bench.root, store="memory", long_lived=False) as runtime:
                try:
                    await runtime.call("op", arguments)
                except ToolError as error:
                    assert server.requests == []
                    return error.code
        (request,) = server.requests
        return request

    return send
