"""What a client's `Accept` and `Content-Type` headers allow."""

from functools import lru_cache

from attrs import frozen

from crank.mcp.http.asgi import Refusal


@frozen
class Accepts:
    """How a client may be answered."""

    json: bool
    events: bool
    names_events: bool  # it asks for them by name, and not by a wildcard
    prefers_events: bool


@lru_cache(maxsize=64)
def read_accept(header: str) -> Accepts:
    """Weigh JSON against an event stream. An empty header accepts anything."""
    weights = dict(map(_weigh, (header.strip() or "*/*").lower().split(",")))
    anything = weights.get("*/*", 0)
    json = weights.get("application/json", weights.get("application/*", anything))
    events = weights.get("text/event-stream", weights.get("text/*", anything))
    return Accepts(json > 0, events > 0, weights.get("text/event-stream", 0) > 0, events > json)


def _weigh(media_range: str) -> tuple[str, float]:
    name, *parameters = media_range.split(";")
    for parameter in parameters:
        key, _, value = parameter.partition("=")
        if key.strip() == "q":
            try:
                return name.strip(), float(value)
            except ValueError:
                return name.strip(), 0
    return name.strip(), 1


def check_post(headers: dict[str, str]) -> Accepts:
    """Refuse a POST whose body is not JSON, or that accepts no answer which MCP has."""
    accepts = read_accept(headers.get("accept", ""))
    if not (accepts.json or accepts.events):
        raise Refusal(406, "Accept must allow application/json or text/event-stream.")
    content_type = headers.get("content-type", "application/json")
    if content_type.partition(";")[0].strip().lower() != "application/json":
        raise Refusal(415, "Content-Type must be application/json.")
    return accepts
