"""Tool lists in each revision's shape, encoded once for each configuration."""

from collections.abc import Iterator
from functools import cached_property
from hashlib import sha256

from msgspec import Raw

from crank.mcp.wire import RpcError
from crank.protocols.common.jsontext import JsonObject, encode
from crank.protocols.mcp.headers import MirroredArgument, mirrored_in
from crank.protocols.mcp.vocabulary import (
    INVALID_PARAMS,
    MARCH_2025,
    MODERN,
    NOVEMBER_2024,
    NOVEMBER_2025,
)
from crank.runtime import RuntimeCore


class Listing:
    """One toolset's tools in one configuration."""

    def __init__(self, runtime: RuntimeCore, toolset: str | None) -> None:
        self.tools = runtime.tools(toolset)
        if structured_content(runtime, toolset) != "always":
            # A client rejects an answer without `structuredContent` if its tool has this schema.
            self.tools = [
                {key: value for key, value in tool.items() if key != "outputSchema"}
                for tool in self.tools
            ]
        self._task_support = {
            tool["name"]: task
            for tool in self.tools
            if (task := runtime.tool(tool["name"], toolset).task)
        }
        # Both are generous, because some clients read only the first page.
        self._max_tools, self._max_bytes = runtime.bounds.page_tools, runtime.bounds.page_bytes
        self._pages: dict[str, list[Raw]] = {}

    @cached_property
    def digest(self) -> str:
        """Differs exactly when what a client would list differs, on any node."""
        digest = sha256(encode(self._task_support))
        for tool in self.tools:
            digest.update(encode(tool))
        return digest.hexdigest()[:16]

    @cached_property
    def mirrored(self) -> dict[str, list[MirroredArgument]]:
        """The arguments marked `x-mcp-header`, for the tools that have any."""
        return {
            tool["name"]: found
            for tool in self.tools
            if (found := mirrored_in(tool["inputSchema"]))
        }

    def page(self, version: str, cursor: str | None) -> JsonObject:
        """Return a `tools/list` result."""
        if version not in self._pages:
            self._pages[version] = list(self._encode_pages(version))
        pages = self._pages[version]
        cursors = [None, *(f"{self.digest}.{number}" for number in range(1, len(pages)))]
        if cursor not in cursors:
            raise RpcError(
                INVALID_PARAMS,
                "The cursor is unknown, or the tools have changed. List again without one.",
            )
        number = cursors.index(cursor)
        if number + 1 == len(pages):
            return {"tools": pages[number]}
        return {"tools": pages[number], "nextCursor": cursors[number + 1]}

    def _encode_pages(self, version: str) -> Iterator[Raw]:
        page: list[Raw] = []
        size = 0
        for tool in self.tools:
            text = encode(self._adapt(tool, version))
            if page and (len(page) == self._max_tools or size + len(text) > self._max_bytes):
                yield Raw(encode(page))
                page, size = [], 0
            page.append(Raw(text))
            size += len(text)
        yield Raw(encode(page))

    def _adapt(self, tool: JsonObject, version: str) -> JsonObject:
        if version == MODERN:
            return tool
        tool = {
            key: _without_boolean_properties(value) if key.endswith("Schema") else value
            for key, value in tool.items()
        }
        if version == NOVEMBER_2025 and tool["name"] in self._task_support:
            tool["execution"] = {"taskSupport": self._task_support[tool["name"]]}
        if version == MARCH_2025:
            tool.pop("outputSchema", None)
            if "title" in tool:
                tool["annotations"] = {**tool.get("annotations", {}), "title": tool.pop("title")}
        if version == NOVEMBER_2024:
            return {key: tool[key] for key in ("name", "description", "inputSchema")}
        return tool


class Catalog:
    """Keeps each toolset's listing for as long as the configuration lasts."""

    def __init__(self, runtime: RuntimeCore) -> None:
        self._runtime = runtime
        self._revision = runtime.revision
        self._listings: dict[str | None, Listing] = {}

    def listing(self, toolset: str | None) -> Listing:
        """Return the current listing. Raises `UnknownTool` if the toolset is gone."""
        if self._revision != self._runtime.revision:
            self._revision, self._listings = self._runtime.revision, {}
        if toolset not in self._listings:
            self._listings[toolset] = Listing(self._runtime, toolset)
        return self._listings[toolset]

    def digest(self, toolset: str | None) -> str:
        """Return the listing's digest, which is empty if the toolset is gone."""
        return self.listing(toolset).digest if self._exists(toolset) else ""

    def mirrored(self, toolset: str | None, tool: str) -> list[MirroredArgument] | None:
        """Return a tool's arguments that are marked `x-mcp-header`, if it has any."""
        return self.listing(toolset).mirrored.get(tool) if self._exists(toolset) else None

    async def wait_for_change(self, toolset: str | None, seen: str) -> str:
        """Wait until the digest is not `seen`, and return it."""
        while (digest := self.digest(toolset)) == seen:
            await self._runtime.wait_for_reload(self._runtime.revision)
        return digest

    def _exists(self, toolset: str | None) -> bool:
        return toolset is None or self._runtime.has_toolset(toolset)


def structured_content(runtime: RuntimeCore, toolset: str | None) -> str:
    """Return when a toolset's answers have `structuredContent`."""
    settings = runtime.workspace.toolsets.get(toolset or "")
    return settings.structured_content if settings else "always"


def _without_boolean_properties(schema: JsonObject) -> JsonObject:
    """The legacy revisions want an object for each property at the root."""
    if "properties" not in schema:
        return schema
    properties: JsonObject = {
        name: {} if value is True else {"not": {}} if value is False else value
        for name, value in schema["properties"].items()
    }
    return {**schema, "properties": properties}
