"""The lifecycles of sessions and jobs, as data.

A table lists every change of state that may happen. The actor checks it before each change, and
the store checks it again. `running → running` is how a live actor records its progress. A
finished record may be written again without a change of state, as when it is drained.
"""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import Generic, TypeVar

from attrs import frozen

StateT = TypeVar("StateT", bound=StrEnum)


class ForbiddenTransition(Exception):
    """The table does not list this change. The state is as it was."""


@frozen
class TransitionTable(Generic[StateT]):
    """The states that each state may go to."""

    name: str
    targets: Mapping[StateT, tuple[StateT, ...]]

    def allows(self, source: StateT, target: StateT) -> bool:
        """Say whether the change is listed."""
        return target in self.targets.get(source, ())

    def check(self, source: StateT, target: StateT) -> None:
        """Raise `ForbiddenTransition` unless the change is listed."""
        if not self.allows(source, target):
            raise ForbiddenTransition(f"{self.name} cannot go from {source} to {target}")

    def __iter__(self) -> Iterator[tuple[StateT, StateT]]:
        return ((source, to) for source, targets in self.targets.items() for to in targets)


class StreamStatus(StrEnum):
    """Where a session stands."""

    CREATED = "created"
    RUNNING = "running"
    STOPPED = "stopped"
    EXPIRED = "expired"
    FAILED = "failed"
    DELETED = "deleted"


class JobStatus(StrEnum):
    """Where a job stands."""

    CREATED = "created"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    EXPIRED = "expired"


SESSION_TRANSITIONS = TransitionTable(
    "StreamSession",
    {
        StreamStatus.CREATED: (StreamStatus.RUNNING,),
        StreamStatus.RUNNING: (
            StreamStatus.RUNNING,
            StreamStatus.STOPPED,
            StreamStatus.EXPIRED,
            StreamStatus.FAILED,
        ),
        StreamStatus.STOPPED: (StreamStatus.DELETED,),
        StreamStatus.EXPIRED: (StreamStatus.DELETED,),
        StreamStatus.FAILED: (StreamStatus.DELETED,),
    },
)

JOB_TRANSITIONS = TransitionTable(
    "AsyncJob",
    {
        JobStatus.CREATED: (JobStatus.RUNNING,),
        JobStatus.RUNNING: (
            JobStatus.RUNNING,
            JobStatus.COMPLETED,
            JobStatus.FAILED,
            JobStatus.CANCELLED,
        ),
        JobStatus.COMPLETED: (JobStatus.EXPIRED,),
        JobStatus.FAILED: (JobStatus.EXPIRED,),
        JobStatus.CANCELLED: (JobStatus.EXPIRED,),
    },
)
