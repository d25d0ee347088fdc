import pytest
import trio

from crank.actors.supervisor import RestartBudget, Supervisor


class Child:
    """Crashes after each of these times, then runs for 100 seconds and returns."""

    name = "child"

    def __init__(self, *lives):
        self._lives = list(lives)
        self.events = []

    async def run(self):
        self.events.append("run")
        if not self._lives:
            return await trio.sleep(100)
        async with trio.open_nursery():
            await trio.sleep(self._lives.pop(0))
            raise RuntimeError("a bug")

    async def give_up(self):
        self.events.append("give up")
        raise RuntimeError("another bug")

    def ended(self):
        self.events.append("ended")


@pytest.mark.parametrize(
    ("lives", "events"),
    [
        ((), ["run", "ended"]),
        ((1, 1), ["run"] * 3 + ["ended"]),
        ((1, 1, 1), ["run"] * 3 + ["give up", "ended"]),
        ((6, 6, 6, 6, 6), ["run"] * 6 + ["ended"]),
    ],
    ids=["no crash", "within the budget", "past it", "old crashes are forgotten"],
)
async def test_a_child_restarts_within_its_budget_and_touches_no_other(
    lives, events, caplog, autojump_clock
):
    child, neighbour = Child(*lives), Child()
    async with trio.open_nursery() as nursery:
        supervisor = Supervisor(nursery, RestartBudget(restarts=2, period=10))
        supervisor.start(child)
        supervisor.start(neighbour)
    assert (child.events, neighbour.events) == (events, ["run", "ended"])
    assert len(caplog.records) == len(lives) + events.count("give up")
    assert trio.current_time() >= 100


async def test_cancellation_is_not_a_crash_and_a_spawned_task_is_not_restarted(autojump_clock):
    child, once = Child(), Child(1)
    async with trio.open_nursery() as nursery:
        Supervisor(nursery).start(child)
        Supervisor(nursery).spawn("once", once.run)
        await trio.sleep(5)
        nursery.cancel_scope.cancel()
    assert (child.events, once.events) == (["run", "ended"], ["run"])
