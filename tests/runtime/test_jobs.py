"""Jobs over a slow call, a stream and deferred work, against a real server."""

import pytest
import trio

from fixtures.waiting import eventually
from tests.runtimes import error_of, operation, rest_runtime

FAST = {"poll_interval": "10ms"}
BY_REQUESTS = {
    **FAST,
    "status": {"path": "/jobs/${reply.id}"},
    "result": {"path": "${status.resourceLocation}"},
    "cancel": {"method": "DELETE", "path": "/jobs/${reply.id}"},
    "done": "status == 'Succeeded'",
    "failed": "status == 'Failed'",
    "progress": "percentComplete",
}


def job(path, settings=FAST, *, method="POST", execution=None, **more):
    execution = {"job": settings, **(execution or {})}
    return {"work": operation(path, "async_job", method=method, execution=execution, **more)}


async def start(runtime, **arguments):
    return {"job_id": (await runtime.call("work_start", arguments))["job_id"]}


async def result(runtime, handle):
    return await runtime.call("work_result", {**handle, "wait_ms": 20_000})


@pytest.mark.parametrize(
    ("style", "settings"), [("redirect", FAST), ("monitor", FAST), ("bare", BY_REQUESTS)]
)
async def test_deferred_work_is_followed_to_its_result(tmp_path, style, settings):
    async with rest_runtime(tmp_path, job(f"/exports?style={style}", settings)) as (
        runtime,
        server,
    ):
        started = await runtime.call("work_start")
        handle = {"job_id": started["job_id"]}
        assert started["status"] == "running"
        assert await result(runtime, handle) == {"result": {"id": "1", "rows": [1, 2, 3]}}
        status = await runtime.call("work_status", handle)
        assert (status["status"], status["progress"] >= 50) == ("completed", True)
        cancelled = await runtime.call("work_cancel", handle)
        assert cancelled == {**handle, "status": "completed", "upstream_cancelled": False}
        assert len(server.requests_to("/exports")) == 1
        assert (await runtime.store.jobs.recovery(handle["job_id"])).plan is None


async def test_a_result_before_it_is_ready_says_to_wait_and_progress_is_shown(tmp_path):
    async with rest_runtime(tmp_path, job("/exports?style=bare&checks=50", BY_REQUESTS)) as (
        runtime,
        _,
    ):
        handle = await start(runtime)
        error = await error_of(runtime.call("work_result", handle))
        assert (error.code, error.retryable) == ("result_not_ready", True)

        async def has_progress():
            return (await runtime.call("work_status", handle))["progress"]

        assert 0 < await eventually(has_progress) <= 100


@pytest.mark.parametrize("settings", [FAST, BY_REQUESTS])
async def test_failed_work_fails_the_job_with_a_redacted_reply(tmp_path, settings):
    failing = job("/exports?style=monitor&outcome=failed", settings, output={"redact": ["code"]})
    async with rest_runtime(tmp_path, failing) as (runtime, _):
        handle = await start(runtime)
        error = await error_of(result(runtime, handle))
        assert error.code == "upstream_error"
        assert error.details["reply"]["error"] == {"code": "[redacted]"}
        assert (await runtime.call("work_status", handle))["error"] == error.to_json()


async def test_cancelling_calls_the_upstream_and_has_one_winner(tmp_path):
    async with rest_runtime(tmp_path, job("/exports?style=bare&checks=9999", BY_REQUESTS)) as (
        runtime,
        server,
    ):
        handle = await start(runtime)
        async with trio.open_nursery() as nursery:
            for _ in range(5):
                nursery.start_soon(runtime.call, "work_cancel", handle)
        assert [each.method for each in server.requests].count("DELETE") == 1

        async def is_confirmed():
            return (await runtime.call("work_cancel", handle))["upstream_cancelled"]

        await eventually(is_confirmed)
        assert (await error_of(result(runtime, handle))).code == "job_cancelled"


async def test_a_cancel_that_overtakes_the_first_reply_still_reaches_the_upstream(tmp_path):
    async with rest_runtime(tmp_path, job("/exports?style=bare&checks=9999", BY_REQUESTS)) as (
        runtime,
        server,
    ):
        accept, may_answer = server.routes["exports"], trio.Event()

        async def held_back(exchange):
            await may_answer.wait()
            await accept(exchange)

        server.routes["exports"] = held_back
        handle = await start(runtime)

        async def answer_once_cancelled():
            await runtime.call("work_status", {**handle, "wait_ms": 20_000})
            may_answer.set()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(answer_once_cancelled)
            assert (await runtime.call("work_cancel", handle))["upstream_cancelled"] is True


@pytest.mark.parametrize("status", [500, 503])
async def test_a_transient_polling_failure_is_retried(tmp_path, status):
    async with rest_runtime(tmp_path, job("/exports")) as (runtime, server):
        check = server.routes["jobs"]

        async def failing_twice(exchange):
            failing = len(server.requests_to("/jobs/1")) <= 2
            await (exchange.json({}, status) if failing else check(exchange))

        server.routes["jobs"] = failing_twice
        assert (await result(runtime, await start(runtime)))["result"]["id"] == "1"


async def test_a_job_that_the_upstream_forgot_fails_at_once(tmp_path):
    async with rest_runtime(tmp_path, job("/exports?checks=9999")) as (runtime, server):
        handle = await start(runtime)
        await eventually(lambda: server.jobs)
        server.jobs.clear()
        assert (await error_of(result(runtime, handle))).details["job_lost"] is True


async def test_a_slow_call_is_a_job_and_cancelling_it_hangs_up(tmp_path):
    async with rest_runtime(
        tmp_path, job("/slow?seconds=0.3") | {"never": job("/quiet")["work"]}
    ) as (runtime, server):
        assert await result(runtime, await start(runtime)) == {"result": {"slow": True}}
        handle = {"job_id": (await runtime.call("never_start"))["job_id"]}
        await eventually(lambda: server.open_streams == 1)
        assert (await runtime.call("never_cancel", handle))["status"] == "cancelled"
        await eventually(lambda: server.open_streams == 0)


@pytest.mark.parametrize("execution", [{}, {"transport": "server_stream"}])
async def test_a_stream_is_collected_to_its_end_whatever_max_items_says(tmp_path, execution):
    stream = job("/lines?count=150&interval=0", execution=execution)
    async with rest_runtime(tmp_path, stream) as (runtime, _):
        handle = await start(runtime)
        collected = (await result(runtime, handle))["result"]
        assert collected == {"items": [{"n": n} for n in range(1, 151)], "item_count": 150}
        assert (await runtime.call("work_status", handle))["progress"] == 150


async def test_raw_items_past_the_buffer_fail_the_job_but_a_summary_does_not(tmp_path):
    path, small = "/lines?count=50&interval=0", {"buffer_items": 10}
    summed = job(path, streaming={**small, "aggregation": "summary_only"})["work"]
    async with rest_runtime(tmp_path, job(path, streaming=small) | {"summed": summed}) as (
        runtime,
        _,
    ):
        assert (await error_of(result(runtime, await start(runtime)))).code == "too_large"
        handle = {"job_id": (await runtime.call("summed_start"))["job_id"], "wait_ms": 20_000}
        summary = (await runtime.call("summed_result", handle))["result"]["summary"]
        assert summary["fields"]["n"] == {
            "count": 50,
            "min": 1,
            "max": 50,
            "mean": 25.5,
            "last": 50,
        }


async def test_an_idempotency_key_names_one_job_for_each_caller(tmp_path):
    schema = {"type": "object", "properties": {"a": {}, "b": {}}}
    async with rest_runtime(tmp_path, job("/exports", input=schema)) as (runtime, server):
        ids = set()

        async def start_with_key(**arguments):
            ids.add((await start(runtime, idempotency_key="k", **arguments))["job_id"])

        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: start_with_key(a=1, b=2))
            nursery.start_soon(lambda: start_with_key(b=2, a=1))
        (job_id,) = ids
        await result(runtime, {"job_id": job_id})
        assert len(server.jobs) == 1
        assert (await error_of(start_with_key(a=2))).code == "idempotency_conflict"
        other = await runtime.call("work_start", {"idempotency_key": "k"}, caller="key:other")
        assert other["job_id"] != job_id


async def test_a_task_tool_waits_and_abandoning_it_leaves_the_job_running(tmp_path):
    tasks = job("/exports?checks=5", {**FAST, "task": "optional"})
    async with rest_runtime(tmp_path, tasks) as (runtime, server):
        assert (await runtime.call("work"))["result"]["id"] == "1"
        async with trio.open_nursery() as nursery:
            nursery.start_soon(runtime.call, "work")
            await eventually(lambda: len(server.jobs) == 2)
            nursery.cancel_scope.cancel()
        listed = (await runtime.call("crank_list"))["jobs"][0]
        assert listed["tool"] == "work"
        assert (await result(runtime, {"job_id": listed["job_id"]}))["result"]["id"] == "2"


async def test_a_cut_job_result_can_be_read_on(tmp_path):
    async with rest_runtime(tmp_path, job("/big?count=2000")) as (runtime, _):
        payload = await result(runtime, await start(runtime))
        assert payload["truncated"]
        rest = await runtime.call(
            "crank_read", {"result_id": payload["result_id"], "select": "[-1].n"}
        )
        assert rest == {"result": 1999}
