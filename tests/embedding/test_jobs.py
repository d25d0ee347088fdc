"""Jobs that can be awaited."""

import trio

from crank.testing import Emit, Fail, Pause, ScriptedSource
from tests.embedding.hosting import hosting
from tests.runtimes import error_of


async def test_awaiting_outlasts_the_longest_wait_of_a_tool(autojump_clock):
    source = ScriptedSource([Emit([1]), Pause(20), Pause(20), Pause(20), Emit([2])])
    async with hosting(source.protocol, "async_job") as runtime:
        job = await runtime.start_job("it")
        with trio.move_on_after(10):
            await job
        assert await job.status() == {"job_id": job.id, "status": "running", "progress": 1}
        assert await job == await job.result() == {"result": [1, 2]}


async def test_a_failure_and_a_cancellation_are_raised(autojump_clock):
    source = ScriptedSource([Pause(5), Fail()])
    async with hosting(source.protocol, "async_job") as runtime:
        failing, cancelled = await runtime.start_job("it"), await runtime.start_job("it")
        answer = await cancelled.cancel()
        assert (answer["status"], answer["upstream_cancelled"]) == ("cancelled", True)
        assert (await error_of(cancelled)).code == "job_cancelled"
        assert (await error_of(failing)).code == "upstream_error"


async def test_a_job_past_its_timeout_fails_then_expires_then_goes(autojump_clock):
    execution = {"transport": "request_response", "timeout": 10, "retention": 20}
    protocol = ScriptedSource([Pause()]).protocol
    async with hosting(protocol, "async_job", execution=execution) as runtime:
        job = await runtime.start_job("it")
        for code in ("upstream_timeout", "job_expired", "job_not_found"):
            assert (await error_of(job)).code == code
            await trio.sleep(25)


async def test_a_later_runtime_attaches_by_id_or_by_key(tmp_path):
    source, store = ScriptedSource([Emit([1]), Pause()]), str(tmp_path / "store.db")
    async with hosting(source.protocol, "async_job", store=store) as runtime:
        job = await runtime.start_job("it", {"idempotency_key": "once"}, caller="a")
        while not (await job.status())["progress"]:  # noqa: ASYNC110
            await trio.sleep(0.05)
    source.steps = source.steps[:1]
    async with hosting(source.protocol, "async_job", store=store) as runtime:
        assert await runtime.job("it", job.id, caller="a") == {"result": [1]}
        assert (await runtime.start_job("it", {"idempotency_key": "once"}, caller="a")).id == job.id
        assert (await error_of(runtime.job("it", job.id))).code == "job_not_found"
    assert source.submissions == 1
