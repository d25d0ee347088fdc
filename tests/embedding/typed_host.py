"""A host's code, which is type-checked and never run. Each `type: ignore` must be needed."""

from collections.abc import AsyncIterator
from typing import Any, assert_type

from attrs import field, frozen
from hypothesis import strategies as st

import crank
from crank import *  # noqa: F403
from crank import testing


async def ticks(symbol: str, resume: int | None) -> AsyncIterator[int]:
    yield resume or len(symbol)


@frozen(kw_only=True)
class Greeting:
    text: str = field(metadata=crank.about("What to say."))


class Greeter(crank.Adapter[Greeting]):
    async def call(self, call: crank.Call[Greeting]) -> crank.Reply:
        return crank.Reply(crank.render(call.request.text, call.scope))


TICKS = crank.protocol_from("ticks", ticks, resume=lambda n: n)
WORKSPACE = crank.Workspace(
    upstreams={"shop": crank.RestUpstream(url="", auth=crank.BearerAuth(token=""))},
    operations={
        "feed": crank.Operation(
            upstream="shop",
            request=crank.RestRequest(path="/events"),
            execution=crank.ExecutionConfig(mode=crank.ExecutionMode.SESSION),
        )
    },
)


class Sessions(testing.SessionMachine):
    subjects = st.just(testing.Subject(TICKS, arguments={"symbol": "A"}))


async def main() -> None:
    async with open_runtime(WORKSPACE, protocols=[TICKS]) as runtime:  # noqa: F405
        assert_type(await runtime.call("get"), dict[str, Any])
        async with runtime.session("feed") as session:
            async for item in session:
                await session.send(item)
            assert_type(session.dropped, int)
        job = await runtime.start_job("export")
        assert_type(await job, dict[str, Any])
        assert_type(runtime.job("export", job.id), crank.Job)
        await runtime.call(7)  # type: ignore[arg-type]
    crank.StreamingConfig(window="long")  # type: ignore[arg-type]
    crank.open_runtim("misspelt")  # type: ignore[attr-defined]
