"""The GraphQL adapter."""

import re
from contextlib import AbstractAsyncContextManager
from pathlib import Path

import trio
from graphql import GraphQLSchema, OperationType

from crank.protocols.common.contract import (
    Adapter,
    AdapterContext,
    Call,
    Description,
    Reply,
    Stream,
    TransportBehavior,
)
from crank.protocols.common.errors import ConfigError
from crank.protocols.common.jsontext import Json, JsonObject
from crank.protocols.common.secrets import REDACTED
from crank.protocols.common.settings import MIB
from crank.protocols.common.templates import MERGED_OVER, Scope, argument, render, render_text
from crank.protocols.graphql.config import GraphQLRequest, GraphQLUpstream
from crank.protocols.graphql.documents import parse_query, variable_names
from crank.protocols.graphql.endpoint import JSON_HEADERS, post
from crank.protocols.graphql.inputs import input_schema
from crank.protocols.graphql.schema import BadSchema, load_schema
from crank.protocols.graphql.subscriptions import (
    SSE_HEADERS,
    subscribe_over_sse,
    subscribe_over_websocket,
)
from crank.protocols.net.auth import http_client
from crank.protocols.net.headers import header_name, mask_headers, merge_headers
from crank.protocols.net.http.client import HttpClient
from crank.protocols.net.websocket.address import Address
from crank.protocols.net.websocket.client import WebSocketClient, render_greeting

MAX_SCHEMA_BYTES = 64 * MIB


class GraphQLAdapter(Adapter[GraphQLRequest]):
    """Arguments reach the upstream only as variables."""

    def __init__(self, upstream: GraphQLUpstream, context: AdapterContext) -> None:
        self._upstream = upstream
        self._context = context
        self._settings = Scope(context.secrets)
        self._schema: GraphQLSchema | None = None
        self._socket_address: Address | None = None  # None for subscriptions over SSE
        self._to_close: set[HttpClient] = set()

    async def prepare(self) -> None:
        if not self._to_close:
            self._create_clients()
        await self._http.prepare()
        if self._upstream.schema is not None:
            name = render_text(self._upstream.schema, self._settings)
            self._schema = await trio.to_thread.run_sync(
                _read_schema, self._context.root, name, abandon_on_cancel=True
            )

    async def aclose(self) -> None:
        for client in self._to_close:
            await client.aclose()

    def describe(self, request: GraphQLRequest) -> Description:
        query = parse_query(request.query, request.operation_name)
        arguments = input_schema(query, _variable_templates(request), self._schema)
        for name in request.headers:
            header_name(name)
        streams = query.kind is OperationType.SUBSCRIPTION
        reads = query.kind is not OperationType.MUTATION
        transport = (
            TransportBehavior.SERVER_STREAM if streams else TransportBehavior.REQUEST_RESPONSE
        )
        return Description(
            transports=frozenset({transport}),
            input=arguments,
            summary=query.summary(self._schema),
            read_only=reads,
            destructive=False if reads else None,
            idempotent=reads,
            background=not streams,
        )

    def preview(self, call: Call[GraphQLRequest]) -> JsonObject:
        headers, operation = self._headers(call), _operation(call)
        kind = parse_query(call.request.query, call.request.operation_name).kind
        client, own = self._http, JSON_HEADERS
        if kind is OperationType.SUBSCRIPTION:
            if self._socket_address is not None:
                shown = self._sockets.preview(self._socket_address, headers)
                if names := self._upstream.subscriptions.connection_params:
                    shown["connection_params"] = dict.fromkeys(names, REDACTED)
                return shown | {"subscribe": operation}
            client, own = self._events, SSE_HEADERS
        grant = client.credentials.masked()
        return {
            "method": "POST",
            "url": grant.add_to_url(client.url),
            "headers": mask_headers(grant.add_to_headers(own | headers)),
            "body": operation,
        }

    async def call(self, call: Call[GraphQLRequest]) -> Reply:
        return await post(self._http, self._headers(call), _operation(call))

    def stream(
        self, call: Call[GraphQLRequest], resume: Json = None
    ) -> AbstractAsyncContextManager[Stream]:
        headers, operation = self._headers(call), _operation(call)
        if self._socket_address is None:
            limit = self._upstream.max_message_bytes
            return subscribe_over_sse(self._events, headers, operation, limit)
        return subscribe_over_websocket(
            self._sockets,
            self._socket_address,
            headers,
            render_greeting(self._upstream.subscriptions.connection_params or {}, self._settings),
            operation,
        )

    def _create_clients(self) -> None:
        """Make a client for each endpoint, with one credential between them."""
        upstream, context = self._upstream, self._context
        subscriptions = upstream.subscriptions
        self._http = self._events = http_client(
            upstream, context, render_text(upstream.url, self._settings)
        )
        credentials = self._http.credentials
        self._sockets = WebSocketClient(upstream, context, credentials, subscriptions.heartbeat)
        url, key = render_text(subscriptions.url or "", self._settings), ("subscriptions", "url")
        if subscriptions.transport == "websocket":
            url = re.sub("^http", "ws", url or self._http.url, flags=re.IGNORECASE)
            self._socket_address = Address.parse(url, key)
        elif subscriptions.connection_params:
            raise ConfigError(
                "only WebSocket subscriptions have connection parameters",
                path=("subscriptions", "connection_params"),
                fix="over SSE, use the upstream's `headers` or `auth`",
            )
        elif url:
            self._events = http_client(upstream, context, url, key=key)
            self._events.credentials = credentials
        self._to_close = {self._http, self._events}

    def _headers(self, call: Call[GraphQLRequest]) -> dict[str, str]:
        return merge_headers(self._upstream, call, call.request.headers)


def _variable_templates(request: GraphQLRequest) -> JsonObject | None:
    """Spell out the arguments that a patch was merged over, so that its names are checked too."""
    if request.variables is None or MERGED_OVER not in request.variables:
        return request.variables
    names = variable_names(request.query, request.operation_name)
    patch = {name: each for name, each in request.variables.items() if name != MERGED_OVER}
    return {name: argument(name) for name in names} | patch


def _operation(call: Call[GraphQLRequest]) -> JsonObject:
    request = call.request
    given = call.scope.args if request.variables is None else render(request.variables, call.scope)
    # A server has no use for others, and some refuse them.
    names = variable_names(request.query, request.operation_name)
    variables = {name: given[name] for name in names if name in given}
    operation = {"query": request.query, "variables": variables}
    if request.operation_name is not None:
        operation["operationName"] = request.operation_name
    return operation


def _read_schema(root: Path, name: str) -> GraphQLSchema:
    try:
        with (root / name).open("rb") as file:
            data = file.read(MAX_SCHEMA_BYTES + 1)
        if len(data) > MAX_SCHEMA_BYTES:
            raise BadSchema(f"it is larger than {MAX_SCHEMA_BYTES // MIB} MiB")
        return load_schema(data)
    except OSError as error:
        raise ConfigError(
            f"{name} cannot be read: {error.strerror}",
            path=("schema",),
            fix="give the path of an SDL or introspection file, relative to the workspace",
        ) from error
    except BadSchema as error:
        raise ConfigError(f"{name} cannot be read: {error}", path=("schema",)) from error
