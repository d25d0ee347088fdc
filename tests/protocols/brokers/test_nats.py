"""NATS and JetStream, against nats-server."""

import asyncio
import base64
import json
import threading
from contextlib import contextmanager
from functools import partial

import nkeys
import pytest
import trio

import crank
from crank.protocols.nats import PROTOCOL, jetstream
from fixtures.waiting import eventually
from tests.adapters import open_adapter
from tests.gateway import GatewayProcess, connect
from tests.protocols.brokers.peers import add_stream, in_thread, nats_publish, with_nats
from tests.protocols.brokers.rig import (
    QUICK,
    certificates,
    counted,
    has,
    history,
    listening,
    past_with,
    reading,
    runtime_over,
    workspace,
)
from tests.protocols.brokers.servers import nats
from tests.runtimes import error_of

TEXT = {"type": "object", "properties": {"room": {}, "what": {}}}


def saying(topic="rooms.${args.room}", **request):
    return {"request": {"topic": topic, "message": "${args.what}", **request}, "input": TEXT}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with nats(tmp_path_factory.mktemp("nats")) as server:
        yield server


async def store(broker, topic, messages):
    await in_thread(nats_publish, broker, topic, messages, True)


async def create(broker, name, **config):
    await in_thread(partial(add_stream, broker, name, f"{name}.>", **config))


async def manage(broker, work):
    return await in_thread(with_nats, broker, lambda client: work(client.jetstream()))


@contextmanager
def member(broker, topic, handle):
    """Be the one member of a queue group."""
    ready, done = threading.Event(), threading.Event()

    async def serve(client):
        await client.subscribe(topic, queue="workers", cb=partial(handle, client))
        await client.flush()
        ready.set()
        await asyncio.to_thread(done.wait)

    thread = threading.Thread(target=with_nats, args=(broker, serve))
    thread.start()
    try:
        assert ready.wait(30)
        yield
    finally:
        done.set()
        thread.join()


async def test_messages_and_headers_reach_crank_and_a_queue_group_alike(broker, tmp_path):
    heard = []

    async def hear(_, message):
        heard.append(message.data)

    say = saying(headers={"X-Room": "${args.room}"})
    async with (
        runtime_over(
            tmp_path, broker, {"say": say, "read": reading({"topic": "rooms.*"})}
        ) as runtime,
        listening(runtime) as until,
    ):
        with member(broker, "rooms.*", hear):
            for n in range(5):
                answer = await runtime.call("say", {"room": "a", "what": n})
                assert answer["result"] == {"published": True, "topic": "rooms.a"}
            await eventually(lambda: heard == [b"0", b"1", b"2", b"3", b"4"])
        items = (await until(has(5)))["items"]
        assert [(it["data"], it["headers"]["X-Room"]) for it in items] == [
            (n, "a") for n in range(5)
        ]
        too_large = await error_of(runtime.call("say", {"room": "a", "what": "x" * 2**21}))
        assert too_large.code == "too_large"


async def test_an_argument_is_one_word_and_no_wildcard(broker, tmp_path):
    async with runtime_over(tmp_path, broker, {"say": saying("${args.room}.x")}) as runtime:
        for room in ("a.b", "*", ">", "", "$JS", "_INBOX", "a b", "a\r\nPUB b 0"):
            error = await error_of(runtime.call("say", {"room": room, "what": 1}))
            assert error.code == "invalid_arguments"


async def test_a_request_gets_its_answer_its_failure_or_word_that_nobody_listens(broker, tmp_path):
    async def double(client, message):
        n = json.loads(message.data)
        failure = {"Nats-Service-Error": "negative", "Nats-Service-Error-Code": "400"}
        await client.publish(message.reply, b"%d" % (2 * n), headers=failure if n < 0 else None)

    async with runtime_over(tmp_path, broker, {"ask": saying("double", reply=True)}) as runtime:
        assert "Nobody listens" in (await error_of(runtime.call("ask", {"what": 1}))).message
        with member(broker, "double", double):
            assert (await runtime.call("ask", {"what": 21}))["result"] == 42
            assert (await error_of(runtime.call("ask", {"what": -1}))).details[
                "reason"
            ] == "negative"


async def test_publishing_to_a_stream_waits_until_it_is_stored(broker, tmp_path):
    await create(broker, "orders")
    operations = {
        "put": saying("${args.room}.new", stream="orders", headers={"Nats-Msg-Id": "${args.what}"}),
        "wrong": saying("orders.new", stream="other"),
        "read": reading({"stream": "missing"}, mode="window"),
    }
    async with runtime_over(tmp_path, broker, operations) as runtime:
        put = partial(runtime.call, "put", {"room": "orders", "what": "a"})
        assert (await put())["result"] == {"published": True, "topic": "orders.new", "id": 1}
        assert (await put())["result"]["duplicate"]
        nowhere = await error_of(runtime.call("put", {"room": "nowhere", "what": "a"}))
        assert "not stored" in nowhere.message
        assert "match" in (await error_of(runtime.call("wrong", {"what": 1}))).details["reason"]
        assert (await error_of(runtime.call("read"))).details["reason"] == "stream not found"


@pytest.mark.parametrize("retention", ["workqueue", "interest"])
async def test_a_stream_that_reading_would_change_is_refused(broker, tmp_path, retention):
    await create(broker, retention, retention=retention)
    read = reading({"stream": retention}, mode="window")
    async with runtime_over(tmp_path, broker, {"read": read}) as runtime:
        assert (await error_of(runtime.call("read"))).code == "policy_denied"


async def test_a_slow_reader_of_a_stream_loses_nothing_and_moves_no_other(broker, tmp_path):
    await create(broker, "slow")
    await manage(broker, lambda it: it.add_consumer("slow", durable_name="theirs"))
    await store(broker, "slow.a", counted(0, 0))
    read = reading({"stream": "slow", "topic": "slow.a"}, {"overflow": "block", "buffer_items": 1})
    read["output"] = {"select": "[id, data.n]"}
    async with runtime_over(tmp_path, broker, {"read": read}) as runtime:
        async with listening(runtime) as until:
            await store(broker, "slow.b", counted(0, 0))
            await store(broker, "slow.a", counted(1, 40, pad="x" * 400_000))
            assert runtime.memory.held < 8 * 2**20
            page = await until(has(40))
            assert (page["items"], page.get("gaps", 0)) == ([[n + 2, n] for n in range(1, 41)], 0)

        async def is_alone():
            consumers = await manage(broker, lambda it: it.consumers_info("slow"))
            return [(it.name, it.num_pending) for it in consumers] == [("theirs", 42)]

        await eventually(is_alone)


async def test_what_a_slow_reader_of_a_subject_misses_is_a_gap(broker, tmp_path):
    read = reading({"topic": "flood"}, {"overflow": "block", "buffer_items": 1})
    read["output"] = {"select": "data.n"}
    async with (
        runtime_over(tmp_path, broker, {"read": read}) as runtime,
        listening(runtime) as until,
    ):
        await in_thread(nats_publish, broker, "flood", counted(1, 80, pad="x" * 500_000))
        assert runtime.memory.held < 16 * 2**20
        page = await until(lambda page: page.get("gaps"))
        assert (page["items"][:10], len(page["items"]) < 80) == ([*range(1, 11)], True)


async def test_when_the_server_is_killed_a_stream_goes_on_and_a_subject_has_a_gap(tmp_path):
    operations = {"read": reading({"stream": "s"}, QUICK), "live": reading({"topic": "s.a"}, QUICK)}
    with nats(tmp_path) as broker:
        await create(broker, "s")
        async with (
            runtime_over(tmp_path, broker, operations) as runtime,
            listening(runtime) as stored,
            listening(runtime, "live") as live,
        ):
            await store(broker, "s.a", counted(1, 200))
            broker.kill()
            await in_thread(broker.start)
            await store(broker, "s.a", counted(201, 400))
            page = await stored(has(400))
            assert [item["data"]["n"] for item in page["items"]] == [*range(1, 401)]
            assert (page["interruptions"], page.get("gaps", 0)) == (1, 0)
            await live(lambda page: page.get("gaps") == 1)


async def test_a_gateway_that_is_killed_mid_stream_loses_and_repeats_nothing(broker, tmp_path):
    await create(broker, "kill")
    folder = workspace(tmp_path, broker, {"past": history({"stream": "kill"})})
    with GatewayProcess(folder, bounds={"lease": 3}) as gateway:
        async with connect(gateway.mcp_url) as client, trio.open_nursery() as nursery:
            await past_with(client, None)
            nursery.start_soon(store, broker, "kill.a", counted(1, 1000))
            await past_with(client, 20)
            gateway.kill()
        await store(broker, "kill.a", counted(1001, 1010))
        await in_thread(gateway.start)
        async with connect(gateway.mcp_url) as client:
            page = await past_with(client, 1010)
        assert (page["numbers"], page.get("gaps", 0)) == ([*range(1, 1011)], 0)


@pytest.mark.parametrize(
    ("meanwhile", "numbers", "gaps"),
    [("kept", [1, 2, 3], 0), ("trimmed", [3], 1), ("holed", [1, 3], 1), ("remade", [1, 2, 3], 1)],
)
async def test_a_restart_before_the_first_message(broker, tmp_path, meanwhile, numbers, gaps):
    name, topic = meanwhile, f"{meanwhile}.a"
    await create(broker, name, max_msgs=1 if meanwhile == "trimmed" else -1)
    await store(broker, topic, counted(0, 0))
    folder = workspace(tmp_path, broker, {"past": history({"stream": name, "topic": topic})})
    async with crank.open_runtime(folder, str(tmp_path / "store.db")) as runtime:
        await past_with(runtime, None)
    if meanwhile == "remade":
        await manage(broker, lambda it: it.delete_stream(name))
        await create(broker, name)
    await store(broker, topic, counted(1, 3))
    if meanwhile == "holed":
        await manage(broker, lambda it: it.delete_msg(name, 3))
    async with crank.open_runtime(folder, str(tmp_path / "store.db")) as runtime:
        page = await past_with(runtime, 3)
        assert (page["numbers"], page.get("gaps", 0)) == (numbers, gaps)


async def test_a_consumer_that_is_removed_is_made_again(broker, tmp_path, monkeypatch):
    monkeypatch.setattr(jetstream, "PULL_SECONDS", 0.2)
    await create(broker, "gone")
    async with (
        runtime_over(tmp_path, broker, {"read": reading({"stream": "gone"})}) as runtime,
        listening(runtime) as until,
    ):
        await store(broker, "gone.a", counted(1, 1))
        await until(has(1))
        (consumer,) = await manage(broker, lambda it: it.consumers_info("gone"))
        await manage(broker, lambda it: it.delete_consumer("gone", consumer.name))
        await store(broker, "gone.a", counted(2, 3))
        page = await until(has(3))
        assert ([item["id"] for item in page["items"]], page.get("gaps", 0)) == ([1, 2, 3], 0)


async def test_a_quiet_topic_keeps_up_with_a_stream_that_is_trimmed(broker, monkeypatch):
    monkeypatch.setattr(jetstream, "PULL_SECONDS", 0.1)
    await create(broker, "busy", max_msgs=10)
    await store(broker, "busy.other", counted(1, 1))
    async with open_adapter(PROTOCOL, crank.NatsUpstream(url=broker.url)) as (adapter, make_call):
        call = make_call(crank.NatsRequest(stream="busy", topic="busy.rare"))
        async with adapter.stream(call) as stream:
            await stream.receive()  # where it begins
            await store(broker, "busy.other", counted(2, 10))
            with trio.fail_after(30):
                quiet = await stream.receive()
        await store(broker, "busy.rare", counted(1, 5))
        batches = [quiet]
        async with adapter.stream(call, quiet.resume) as stream:
            while sum(len(it.items) for it in batches) < 5:
                batches.append(await stream.receive())
    assert [item["id"] for it in batches for item in it.items] == [11, 12, 13, 14, 15]
    assert not any(it.is_gap for it in batches)


async def test_odd_bytes_in_a_subject_or_headers_do_not_stop_the_reading(broker, tmp_path):
    await create(broker, "odd")
    operations = {"read": reading({"stream": "odd"}), "live": reading({"topic": "odd.*"})}
    async with (
        runtime_over(tmp_path, broker, operations) as runtime,
        listening(runtime) as stored,
        listening(runtime, "live") as live,
        await trio.open_tcp_stream("127.0.0.1", broker.port) as raw,
    ):
        await raw.send_all(
            b'CONNECT {"headers": true}\r\nPUB odd.\xff 1\r\n1\r\n'
            b"HPUB odd.a 18 19\r\nNATS/1.0\r\n\xff: \xff\r\n\r\n2\r\n"
            b"HPUB odd.a 18 19\r\nNATS/1.0\r\na: \xff\r\n\r\n3\r\n"
            b"HPUB odd.a 18 19\r\nNATS/1.0 404 \xff\r\n\r\n4\r\n"
            b"HPUB odd.a 2 3\r\nxx5\r\n"
        )
        for until in (stored, live):
            assert [item["data"] for item in (await until(has(5)))["items"]] == [1, 2, 3, 4, 5]


def key_pair(prefix, number):
    return nkeys.from_seed(nkeys.encode_seed(bytes([number]) * 32, prefix))


def jwt(issuer, subject, **claims):
    def text(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=").decode()

    body = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode(), "iat": 1}
    parts = ({"typ": "JWT", "alg": "ed25519-nkey"}, body | {"nats": {"version": 2, **claims}})
    signed = ".".join(text(json.dumps(part).encode()) for part in parts)
    return f"{signed}.{text(issuer.sign(signed.encode()))}"


def sign_ins():
    """Yield a server's settings, an upstream's that it takes, and some that it refuses."""
    operator, account = (
        key_pair(nkeys.PREFIX_BYTE_OPERATOR, 1),
        key_pair(nkeys.PREFIX_BYTE_ACCOUNT, 2),
    )
    user, other = (key_pair(nkeys.PREFIX_BYTE_USER, number) for number in (3, 4))
    good, bad = ({"auth": {"type": "bearer", "token": it}} for it in ("right-token", "wrong-token"))
    yield pytest.param('authorization {token: "right-token"}', good, bad, id="token")
    good, bad = ({"credentials": it.seed.decode()} for it in (user, other))
    settings = f"authorization {{users: [{{nkey: {user.public_key.decode()}}}]}}"
    yield pytest.param(settings, good, bad, id="nkey")
    free = {"subs": -1, "data": -1, "payload": -1}
    admitted = jwt(operator, account, type="account", limits=free | {"conn": -1})
    settings = (
        f"jetstream: disabled\noperator: {jwt(operator, operator, type='operator')}\n"
        f"resolver: MEMORY\nresolver_preload {{{account.public_key.decode()}: {admitted}}}"
    )
    issued = f"-----BEGIN NATS USER JWT-----\n{jwt(account, user, type='user', **free)}\n"
    good, bad = ({"credentials": f"{issued}-----\n{it.seed.decode()}\n"} for it in (user, other))
    yield pytest.param(settings, good, bad, id="creds")


@pytest.mark.parametrize(("settings", "good", "bad"), list(sign_ins()))
async def test_signing_in(tmp_path, settings, good, bad):
    with nats(tmp_path, settings) as broker:
        async with runtime_over(tmp_path, broker, {"say": saying("a")}, **good) as runtime:
            assert (await runtime.call("say", {"what": 1}))["result"]["published"]
        async with runtime_over(tmp_path, broker, {"say": saying("a")}, **bad) as runtime:
            error = await error_of(runtime.call("say", {"what": 1}))
            assert ("refused Crank's sign-in" in error.message, error.retryable) == (True, False)


async def test_tls_a_password_and_permissions(tmp_path):
    tls = certificates(tmp_path)
    settings = (
        "tls {cert_file: server.pem, key_file: server.pem, ca_file: ca.pem, verify: true}\n"
        'authorization {users: [{user: ann, password: "correct-horse", '
        'permissions: {publish: "rooms.open", subscribe: "rooms.open"}}]}'
    )
    auth = {"type": "basic", "username": "ann", "password": "correct-horse"}
    operations = {
        "say": saying(),
        "read": reading({"topic": "rooms.open"}),
        "pry": reading({"topic": "rooms.locked"}, mode="window"),
    }
    with nats(tmp_path, settings, "tls") as broker:
        async with (
            runtime_over(tmp_path, broker, operations, tls=tls, auth=auth) as runtime,
            listening(runtime) as until,
        ):
            await runtime.call("say", {"room": "open", "what": 1})
            assert (await until(has(1)))["items"][0]["data"] == 1
            for call in (runtime.call("say", {"room": "locked", "what": 1}), runtime.call("pry")):
                assert "permissions violation" in (await error_of(call)).details["reason"]
        untrusting = {"cert": tls["cert"]}
        async with runtime_over(tmp_path, broker, operations, tls=untrusting, auth=auth) as runtime:
            assert "not trusted" in (await error_of(runtime.call("pry"))).message
