import json

import pytest
import trio
from trio_websocket import serve_websocket

from crank.embedding.runtime import open_runtime
from crank.importing.documents import SourceDocuments
from crank.protocols.asyncapi.importer import import_asyncapi
from crank.protocols.common.importing import BadDescription, ImportRequest


def event(name, **fields):
    properties = {"event": {"const": name}, **fields}
    return {"payload": {"type": "object", "properties": properties, "required": list(fields)}}


def ref(path):
    return {"$ref": f"#/{path}"}


@pytest.fixture
def imported(tmp_path):
    async def of(description, url=None):
        source = tmp_path / "api.yml"
        source.write_text(description if isinstance(description, str) else json.dumps(description))
        documents = SourceDocuments(str(source))
        return await import_asyncapi(
            ImportRequest(source=str(source), name="my-feed", documents=documents, url=url)
        )

    return of


def settings(result):
    return {each.name: each.settings for each in result.operations}


async def test_version_2(imported):
    result = await imported("""\ufeff
asyncapi: 2.6.0
servers:
  broker: {url: "broker.example.com", protocol: kafka}
  live:
    url: "{region}.example.com:{port}/v1"
    protocol: WSS
    variables: {region: {enum: [eu]}, port: {default: 8443}}
    security: [{key: []}]
channels:
  rooms/{room}:
    servers: [live]
    parameters: {room: {description: The room., schema: {type: integer}}}
    bindings: {ws: {query: {properties: {room: {type: string, default: all}}}}}
    subscribe: {summary: Hear a room., tags: [{name: chat}]}
    publish:
      operationId: say
      message:
        payload:
          properties: {kind: {const: "${say}"}, message: {type: string}}
          required: [message]
  audit: {servers: [broker], subscribe: {}}
components:
  securitySchemes: {key: {type: httpApiKey, name: token, in: query}}
""")
    assert result.upstream == {"protocol": "websocket", "url": "wss://eu.example.com:8443/v1"}
    assert result.credentials == {
        "auth": {"type": "api_key", "name": "token", "in": "query", "value": "${env.MY_FEED_KEY}"}
    }
    assert [each.name for each in result.skipped] == ["watch_audit"]
    assert result.operations[0].tags == ("chat",)
    assert settings(result)["watch_rooms"] == {
        "description": "Hear a room.",
        "input": {
            "type": "object",
            "properties": {
                "room": {"type": "integer", "description": "The room."},
                "query_room": {"type": "string", "description": 'Default: "all".'},
            },
            "required": ["room"],
        },
        "request": {"path": "/rooms/${args.room}", "query": {"room": "${args.query_room}"}},
        "execution": {"mode": "window"},
        "read_only": True,
    }
    say = settings(result)["say"]
    assert say["execution"] == {"mode": "session"}
    assert say["request"]["message"] == {"kind": "$${say}", "message": "${args.message}"}
    assert say["request"]["input"]["required"] == ["message"]


async def test_version_3(imported, tmp_path):
    (tmp_path / "more.json").write_text(json.dumps({"pair": {"type": "string"}}))
    messages = {
        "ping": event("ping"),
        "pong": event("pong"),
        "subscribe": event("subscribe", pair={"$ref": "more.json#/pair"}),
        "ask": {
            "payload": {"type": "array"},
            "correlationId": {"location": "$message.payload#/a b"},
        },
        "answer": {},
        "photo": {"contentType": "image/png"},
    }

    def operation(action, *names, reply=None):
        def listed(*names):
            return {"messages": [ref(f"channels/main/messages/{name}") for name in names]}

        own = {"action": action, "channel": ref("channels/main"), **listed(*names)}
        return own | {"reply": listed(reply)} if reply else own

    result = await imported(
        {
            "asyncapi": "3.0.0",
            "servers": {"live": {"host": "example.com", "pathname": "ws", "protocol": "ws"}},
            "channels": {"main": {"address": None, "messages": messages}},
            "operations": {
                "ping": operation("receive", "ping", reply="pong"),
                "pongs": operation("send", "pong"),
                "follow": operation("receive", "subscribe"),
                "ask": operation("receive", "ask", reply="answer"),
                "either": operation("receive", "ping", "subscribe"),
                "photo": operation("receive", "photo"),
                "dangling": operation("send", "missing"),
                "loop": ref("operations/loop"),
                "empty": None,
            },
        }
    )
    found = settings(result)
    assert result.upstream["url"] == "ws://example.com/ws"
    assert found["ping"]["request"] == {
        "send": [{"event": "ping"}],
        "reply": {"match": "event == 'pong'"},
    }
    assert found["pongs"]["output"] == {"where": "event == 'pong'"}
    assert found["follow"]["request"] == {"send": [{"event": "subscribe", "pair": "${args.pair}"}]}
    assert found["follow"]["input"]["properties"] == {"pair": {"type": "string"}}
    assert found["follow"]["execution"] == {"mode": "window"}
    assert found["ask"]["request"] == {"send": ["${args.message}"], "reply": {"match": '"a b"'}}
    assert found["either"]["request"]["message"] == "${args.message}"
    assert len(found["either"]["request"]["input"]["anyOf"]) == 2
    assert {each.name: each.reason for each in result.skipped} == {
        "photo": "it sends image/png, and Crank sends only JSON and text",
        "dangling": "`$ref: #/channels/main/messages/missing` leads nowhere",
        "loop": "a `$ref` leads back to itself",
        "empty": "its `action` is neither `send` nor `receive`",
    }


async def test_an_unreadable_file_costs_only_what_needs_it(imported):
    channels = {"a": {"subscribe": {}}, "b": {"publish": {"message": {"$ref": "gone.yaml"}}}}
    result = await imported({"asyncapi": "2.0.0", "channels": channels}, url="ws://127.0.0.1:1")
    assert (list(settings(result)), result.upstream["url"]) == (["watch_a"], "ws://127.0.0.1:1")
    assert [each.reason for each in result.skipped] == ["`$ref: gone.yaml` leads nowhere"]
    assert "gone.yaml" in result.notes[0]


@pytest.mark.parametrize(
    ("description", "words"),
    [
        ("openapi: 3.0.0", "as `openapi`"),
        ("[1, 2]", "not AsyncAPI"),
        ("a: [", "line"),
        ("asyncapi: 1.2.0", "version 2 or 3"),
        ("asyncapi: 3.0.0", "no operations"),
        ("{asyncapi: 2.0.0, servers: {a: {url: b, protocol: amqp}}}", "only: amqp"),
    ],
)
async def test_what_cannot_be_imported_says_why(imported, description, words):
    with pytest.raises(BadDescription, match=words):
        await imported(description)


async def test_a_given_url_is_made_a_websockets_or_refused(imported):
    description = {"asyncapi": "2.0.0", "channels": {"a": {"subscribe": {}}}}
    result = await imported(description, url="https://example.com/feed")
    assert result.upstream["url"] == "wss://example.com/feed"
    with pytest.raises(BadDescription, match="--url"):
        await imported(description, url="example.com")


@pytest.mark.parametrize(
    ("key", "pointer"),
    [
        ("market/trades", "market/trades"),
        ("market/trades", "market~1trades"),
        ("market/trades", "market%2Ftrades"),
        ("/v1/market/{pair}", "/v1/market/{pair}"),
        ("/", "/"),
    ],
)
async def test_a_reference_to_a_key_with_slashes(bench, key, pointer):
    subscribe = event("subscribe", pair=ref("components/schemas/a/pair"))
    channel = {"address": "/trades", "messages": {"to/subscribe": subscribe}}
    operation = {
        "action": "receive",
        "channel": ref(f"channels/{pointer}"),
        "messages": [ref(f"channels/{pointer}/messages/to/subscribe")],
    }
    description = {
        "asyncapi": "3.0.0",
        "channels": {"market": {"address": "/other"}, key: ref("components/channels/trades")},
        "operations": {"trades": operation},
        "components": {"channels": {"trades": channel}, "schemas": {"a/pair": {"type": "string"}}},
    }

    async def echo(request):
        socket = await request.accept()
        await socket.send_message(
            json.dumps([request.path, json.loads(await socket.get_message())])
        )

    async with trio.open_nursery() as nursery:
        server = await nursery.start(serve_websocket, echo, "127.0.0.1", 0, None)
        await bench.run(description, kind="asyncapi", url=f"ws://127.0.0.1:{server.port}")
        async with open_runtime(bench.root, store="memory", long_lived=False) as runtime:
            payload = await runtime.call("trades", {"pair": "a", "collect": {"max_items": 1}})
        nursery.cancel_scope.cancel()
    assert payload["items"] == [["/trades", {"event": "subscribe", "pair": "a"}]]
    assert bench.operations["trades"]["input"]["properties"] == {"pair": {"type": "string"}}


@pytest.mark.parametrize("version", ["2.6.0", "3.0.0"])
async def test_the_servers_first_scheme_becomes_auth_and_the_others_notes(imported, version):
    flows = {"authorizationCode": {"authorizationUrl": "/in", "tokenUrl": "/token"}}
    schemes = {
        "kafka": {"type": "gssapi"},
        "sso": {"type": "oauth2", "flows": flows, "scopes": ["read"]},
        "old": {"type": "http", "scheme": "digest"},
    }
    server = {"url": "example.com", "protocol": "wss"}
    if version < "3":
        server["security"] = [{"kafka": []}, {"sso": ["read"]}, {"old": []}]
        rest = {"channels": {"news": {"subscribe": {}}}}
    else:
        server["security"] = [ref(f"components/securitySchemes/{name}") for name in schemes]
        operations = {"hear": {"action": "send", "channel": ref("channels/news")}}
        rest = {"channels": {"news": {}}, "operations": operations}
    components = {"securitySchemes": schemes}
    result = await imported(
        {"asyncapi": version, "servers": {"main": server}, "components": components, **rest}
    )
    assert result.credentials["auth"] == {
        "type": "oauth2",
        "grant": "authorization_code",
        "authorize_url": "https://example.com/in",
        "token_url": "https://example.com/token",
        "client_id": "${env.MY_FEED_CLIENT_ID}",
        "client_secret": "${env.MY_FEED_CLIENT_SECRET}",
        "scopes": ["read"],
    }
    assert result.notes[-2] == "Other ways to authenticate are described: kafka, old."
    assert result.notes[-1].startswith('For old, write: auth: {"type":"digest",')
