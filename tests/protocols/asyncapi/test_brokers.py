import pytest

import crank
from crank.protocols.common.importing import BadDescription
from tests.protocols.brokers import servers
from tests.protocols.brokers.kafka import mock_cluster

LEVEL = {"payload": {"properties": {"level": {"type": "integer"}}, "required": ["level"]}}


def ref(path):
    return {"$ref": f"#/{path}"}


def lamps(version, server, address="lamps.{lamp}", message=LEVEL, channel=(), **operation):
    """Describe a service that takes `dim` and tells `dimmed`, on one channel."""
    channel = {"parameters": {"lamp": {"description": "Its id."}}, **dict(channel)}
    if version == 2:
        for key, name in (("publish", "dim"), ("subscribe", "dimmed")):
            channel[key] = {"operationId": name, "message": message, **operation}
        return {"asyncapi": "2.6.0", "servers": {"main": server}, "channels": {address: channel}}
    return {
        "asyncapi": "3.0.0",
        "servers": {"main": server},
        "channels": {"lamps": {"address": address, "messages": {"level": message}, **channel}},
        "operations": {
            name: {"action": action, "channel": ref("channels/lamps"), **operation}
            for action, name in (("receive", "dim"), ("send", "dimmed"))
        },
    }


def server(protocol, **more):
    return {"host": "127.0.0.1:9", "protocol": protocol, **more}


async def run(bench, description, url=None):
    return await bench.run(description, kind="asyncapi", url=url)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("protocol", ["mqtt", "nats", "redis", "kafka"])
async def test_what_is_imported_publishes_and_reads(bench, tmp_path, version, protocol):
    start = {"mqtt": servers.mosquitto, "nats": servers.nats, "redis": servers.redis}.get(protocol)
    with start(tmp_path / "broker") if start else mock_cluster() as broker:
        if not start:
            broker.create("lamps.7")
        plan = await run(bench, lamps(version, server(protocol)), broker.url)
        assert (sorted(plan.imported), plan.skipped) == (["dim", "dimmed"], [])
        bench.edit("mode: window", "mode: session")
        async with (
            crank.open_runtime(bench.root, "memory") as runtime,
            runtime.session("dimmed", {"lamp": "7"}) as session,
        ):
            await runtime.call("dim", {"lamp": "7", "level": 3})
            item = await anext(session)
    assert (item["topic"], item["data"]) == ("lamps.7", {"level": 3})


@pytest.mark.parametrize(
    ("described", "url"),
    [
        ({"url": "mqtt://127.0.0.1:9/", "protocol": "MQTT"}, "mqtt://127.0.0.1:9"),
        ({"url": "tcp://127.0.0.1:9", "protocol": "secure-mqtt"}, "mqtts://127.0.0.1:9"),
        ({"url": "ssl://127.0.0.1:9", "protocol": "mqtt5"}, "mqtts://127.0.0.1:9"),
        ({"url": "tls://127.0.0.1:9", "protocol": "nats"}, "tls://127.0.0.1:9"),
        (server("redis", pathname="/2"), "redis://127.0.0.1:9/2"),
        (server("kafka-secure", host="[::1]:8, [::1]:9"), "kafkas://[::1]:8,[::1]:9"),
        (server("kafka", host="{unset}"), "kafkas://example.invalid"),
    ],
)
async def test_a_servers_address(bench, described, url):
    await run(bench, lamps(2, described))
    assert bench.written["upstreams"]["api"]["url"] == url


KEYED = {"bindings": {"kafka": {"key": {"type": "string"}}}, "headers": {"properties": {"app": {}}}}


@pytest.mark.parametrize(
    ("protocol", "options", "added"),
    [
        ("mqtt", {"bindings": {"mqtt": {"qos": 2, "retain": True}}}, {"qos": 2, "retain": True}),
        (
            "nats",
            {"reply": {"messages": []}, "bindings": {"nats": {"queue": "q"}}},
            {"reply": True},
        ),
        ("nats", {"reply": {"channel": {"address": "answers"}}}, {}),
        (
            "kafka",
            {"message": LEVEL | KEYED, "channel": {"bindings": {"kafka": {"topic": "all"}}}},
            {"topic": "all", "key": "${args.key}", "headers": {"app": "${args.app}"}},
        ),
    ],
)
async def test_bindings(bench, protocol, options, added):
    await run(bench, lamps(3, server(protocol), **options))
    plain = {"topic": "lamps.${args.lamp}", "message": {"level": "${args.level}"}}
    assert bench.operations["dim"]["request"] == plain | added
    read = {key: value for key, value in (plain | added).items() if key in ("topic", "qos")}
    assert bench.operations["dimmed"]["request"] == read


async def test_a_shared_channel_is_filtered_by_the_payload(bench):
    description = lamps(3, server("nats"), messages=[ref("channels/lamps/messages/off")])
    off = {"payload": {"properties": {"kind": {"const": "off"}}}}
    description["channels"]["lamps"]["messages"]["off"] = off
    await run(bench, description)
    assert bench.operations["dimmed"]["output"] == {"where": "data.kind == 'off'"}


@pytest.mark.parametrize(
    ("protocol", "scheme", "words"),
    [
        ("kafka", {"type": "scramSha512"}, ["type: basic", "sasl: scram-sha-512"]),
        ("mqtt", {"type": "userPassword"}, ["API_USER", "API_PASSWORD"]),
        ("mqtt", {"type": "apiKey", "in": "user"}, ['username: "${env.API_KEY}"']),
        ("nats", {"type": "apiKey", "in": "password"}, ["type: bearer"]),
        ("redis", {"type": "X509"}, ["client.pem"]),
        (
            "kafka",
            {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": "https://[::1]/t"}}},
            ["type: oauth2", "https://[::1]/t"],
        ),
    ],
)
async def test_security_schemes(bench, protocol, scheme, words):
    await run(bench, lamps(3, server(protocol, security=[{"type": "gssapi"}, scheme])))
    assert [it for it in words if it not in bench.file.read_text()] == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"message": {"schemaFormat": "application/vnd.apache.avro;version=1.9.0"}}, "Avro"),
        ({"message": {"contentType": "image/png"}}, "image/png"),
        ({"address": None}, "no address"),
        ({"address": "lamps/+"}, "topic"),
    ],
)
async def test_what_cannot_be_published_is_skipped(bench, options, words):
    plan = await run(bench, lamps(3, server("mqtt"), **options))
    assert words in {it.name: it.reason for it in plan.skipped}["dim"]


async def test_the_url_chooses_among_protocols(bench):
    description = {
        "asyncapi": "2.6.0",
        "servers": {name: server(name) for name in ("mqtt", "ws", "amqp")},
        "channels": {it: {"servers": [it], "subscribe": {}} for it in ("mqtt", "ws", "amqp")},
    }
    assert (await run(bench, description)).imported == ["watch_ws"]
    plan = await run(bench, description, "mqtt://127.0.0.1:9")
    assert (plan.imported, len(plan.skipped)) == (["watch_mqtt"], 2)
    with pytest.raises(BadDescription, match="without a user name"):
        await run(bench, description, "mqtt://ann:secret@127.0.0.1:9")
