"""The real actors and store, through random use and every kind of failure."""

from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

from crank.testing import JobMachine, SessionMachine


class CountingSessions(SessionMachine):
    def check_item(self, number, item):
        """The script counts from 1, so a gap or a duplicate after a resume shows."""
        assert item == number


class CountingJobs(JobMachine):
    def check_result(self, result):
        items = result["items"] if isinstance(result, dict) else result
        assert items == list(range(1, len(items) + 1))


def test_sessions():
    run_state_machine_as_test(
        CountingSessions, settings=settings(max_examples=60, stateful_step_count=30)
    )


def test_jobs():
    run_state_machine_as_test(
        CountingJobs, settings=settings(max_examples=40, stateful_step_count=30)
    )
