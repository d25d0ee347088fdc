"""`crank_search` and `crank_list`: finding tools, and finding one's own handles."""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from crank.actors.records import AsyncJobHandle, StreamSession
from crank.output.budget import room_beside
from crank.protocols.common.jsontext import JsonObject, encode
from crank.runtime.catalog.envelopes import timestamp
from crank.runtime.catalog.tools import Tool, ToolTable
from crank.runtime.hosting.services import Services
from crank.runtime.tools.search.signatures import signature
from crank.workspace.model import OutputConfig

if TYPE_CHECKING:
    from crank.runtime.tools.search.finder import Finder

SEARCH_PAGE = 20
_SUMMARY_LENGTH = 200
# A reload makes new tables, and each index goes with its own.
_FINDERS: WeakKeyDictionary[ToolTable, "Finder"] = WeakKeyDictionary()


async def search_tools(table: ToolTable, query: str, offset: int) -> JsonObject:
    """Return a page of the tools that match a query, or of every tool if it has no words."""
    if table not in _FINDERS:
        from crank.runtime.tools.search.finder import Finder  # slow, and most never search

        _FINDERS[table] = Finder(table.operation_tools)
    finder = _FINDERS[table]
    matches = await finder.find(query) if any(map(str.isalnum, query)) else table.operation_tools
    found: list[JsonObject] = []
    payload = {"tools": found, "total": len(matches)}
    room = room_beside(payload | {"next_offset": len(matches)}, OutputConfig().max_bytes)
    for tool in matches[offset : offset + SEARCH_PAGE]:
        result = _result(tool, finder.families[tool.family])
        room -= len(encode(result)) + len(",")
        if room < 0:
            break
        found.append(result)
    following = offset + len(found)
    return payload | {"next_offset": following} if following < len(matches) else payload


def _result(tool: Tool, family: list[Tool]) -> JsonObject:
    description = tool.listing["description"]
    if len(description) > _SUMMARY_LENGTH:
        description = description[: _SUMMARY_LENGTH - 1] + "…"
    arguments = signature(tool.listing["inputSchema"])
    result = {"name": tool.name, "description": description, "arguments": arguments}
    related = [each.name for each in family if each is not tool]
    return result | {"related": related} if related else result


async def list_handles(services: Services, table: ToolTable, caller: str) -> JsonObject:
    """List a caller's sessions and jobs that this table's tools can reach, running ones first."""
    payload: JsonObject = {}
    now = services.clock.now()
    store, limit = services.store, services.configuration.bounds.listed_handles
    for kind, records in (("session", store.sessions), ("job", store.jobs)):
        found: list[StreamSession | AsyncJobHandle] = []
        for statuses in (("running",), ("stopped", "completed", "failed", "cancelled")):
            page, more = await records.page(
                caller=caller,
                operations=table.families,
                existing=services.configuration.catalog.workspace.operations,
                statuses=statuses,
                limit=limit,
            )
            found += (record for record in page if record.is_live or record.expires_at > now)
            if more or len(found) > limit:
                payload["truncated"] = True
        payload[f"{kind}s"] = [
            {
                f"{kind}_id": record.id,
                "tool": table.families.get(record.operation, record.operation),
                "status": record.status.value,
                "created_at": timestamp(record.created_at),
                "expires_at": timestamp(record.expires_at),
            }
            for record in found[:limit]
        ]
    return payload
