"""What a front door gives the runner, and what it gets back."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from attrs import field, frozen

from crank.protocols.contract import Media
from crank.protocols.jsontext import JsonObject

LOCAL_CALLER = "local"

LogLevel: TypeAlias = Literal["debug", "info", "warning", "error"]


@frozen
class ToolRequest:
    """One call of a tool."""

    tool: str
    arguments: JsonObject = field(factory=dict)
    caller: str = LOCAL_CALLER
    toolset: str | None = None
    # The caller's own, with lower-case names. Only those that an upstream lists go further.
    headers: Mapping[str, str] = field(factory=dict, repr=False)


@frozen
class Outcome:
    """A call's payload, with any binary parts of the reply."""

    payload: JsonObject
    media: tuple[Media, ...] = ()


class EventSink:
    """Hears how a call is going. Its methods must not block; this one ignores everything."""

    def log(self, level: LogLevel, message: str) -> None:
        """Take a line for the caller, which holds no upstream data."""

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Take a measure of progress, which may repeat or fall."""


NO_EVENTS = EventSink()
