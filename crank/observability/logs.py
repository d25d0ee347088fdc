"""Log lines: the id of the request that they were made for, and their two formats."""

import json
import logging
import re
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from crank.store.usage import UsageRecord

# Holds the id until the request ends. A task that the request starts copies the variable but
# shares the list, so an actor's later lines do not claim to be the request's.
current_request: ContextVar[list[str] | None] = ContextVar("crank_request", default=None)

_calls = logging.getLogger("crank.calls")
# Whatever could start a line, move a terminal's cursor or reorder what it shows.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def request_id() -> str | None:
    """Return the id of the request that is being answered, if any."""
    held = current_request.get()
    return held[0] if held else None


def log_call(record: "UsageRecord") -> None:
    """Log a call, without its arguments or its answer."""
    if _calls.isEnabledFor(logging.DEBUG):
        facts = record._asdict()
        del facts["at"]
        _calls.debug("%(tool)s for %(caller)s: %(outcome)s in %(duration).3f s", facts)


class TextFormatter(logging.Formatter):
    """A record starts at the margin and any further lines are indented, so none can be forged."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s%(tag)s: %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        record.tag = f" [{current}]" if (current := request_id()) else ""
        text = _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], super().format(record))
        return text.replace("\n", "\n    ")


class JsonFormatter(logging.Formatter):
    """One object to a line. A message's named arguments become fields."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line: dict[str, object] = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if current := request_id():
            line["request_id"] = current
        if isinstance(record.args, Mapping):
            line |= {str(key): value for key, value in record.args.items() if key not in line}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str, separators=(",", ":"))
