"""The adapter contract.

An adapter serves one upstream. It knows nothing of modes, MCP or the store. The runtime owns
deadlines, retries, reconnects, concurrency limits and redaction, and ends work by cancelling it:
an adapter then releases what it holds, promptly. It raises only `UpstreamError` or `ConfigError`.
"""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from enum import StrEnum
from pathlib import Path
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from attrs import field, frozen

from crank.protocols.common.bounds import FIXED, AdapterBounds
from crank.protocols.common.callers import Caller
from crank.protocols.common.errors import InvalidArguments
from crank.protocols.common.importing import Importer, ImportRequest
from crank.protocols.common.jsontext import Json, JsonObject
from crank.protocols.common.secrets import Secrets
from crank.protocols.common.templates import Scope
from crank.protocols.common.upstream import Upstream
from crank.protocols.common.vault import Vault

RequestT = TypeVar("RequestT")
# `done` needs evidence of success. With `unknown`, there is none, and waiting will bring none.
DeferredState: TypeAlias = Literal["pending", "done", "failed", "unknown"]


class TransportBehavior(StrEnum):
    """How an exchange with an upstream goes."""

    REQUEST_RESPONSE = "request_response"
    SERVER_STREAM = "server_stream"
    DUPLEX = "duplex"
    DEFERRED = "deferred"


@frozen(kw_only=True)
class Description:
    """What an adapter knows of one operation."""

    transports: frozenset[TransportBehavior]
    # The arguments, where the protocol defines them. It may use `$defs` and any property name:
    # the runtime publishes a form that clients accept, and maps the arguments back.
    input: JsonObject | None = None
    send_input: JsonObject | None = None  # what `Stream.send` takes
    summary: str = ""
    read_only: bool | None = None
    destructive: bool | None = None
    idempotent: bool = False  # safe to retry
    background: bool = True  # can run to an end with nobody waiting
    cancellable: bool = False  # its deferred work can always be cancelled by `Adapter.cancel`
    templated: bool = False  # an argument is sent only where a template names it
    takes_read_as: bool = False  # it honours `Call.read_as`
    is_private: bool = False  # the upstream has a state for each caller, so none share a feed


@frozen
class Call(Generic[RequestT]):
    """One use of an operation."""

    request: RequestT
    scope: Scope
    caller: str = "local"
    # Trace context and the caller's forwarded headers, with lower-case names.
    headers: Mapping[str, str] = field(factory=dict)
    # For redaction: what is forwarded to any of the operation's upstreams, and what steps obtained.
    forwarded: Mapping[str, str] = field(factory=dict, repr=False)
    credentials: dict[str, str] = field(factory=dict, repr=False)
    read_as: Literal["json", "text", "binary"] | None = None  # overrules a reply's content type
    address: str | None = None  # a `Reply.next_address`, in place of the request's own
    etag: str | None = None  # of the same request's last reply, which may be answered with 304
    # Set for a feed, whose `receive` comes only once the batch before is committed. It names the
    # feed across reconnects and restarts, for an upstream that keeps a reader's place by name.
    durable: str | None = field(default=None, kw_only=True)
    identity: Caller | None = None  # set if any of the operation's upstreams sees who is calling
    # Set for `submit`, to tell how work goes that is answered in full: then no ticket will come.
    report: Callable[[Json], None] | None = field(default=None, kw_only=True, repr=False)


@frozen
class Media:
    """A reply, or a part of one, that is not JSON or plain text."""

    media_type: str
    data: bytes = field(repr=False)
    name: str | None = None
    is_block: bool = False  # `data` is an MCP content block as JSON, to be passed on as it is


@frozen
class Reply:
    """A whole answer. With `media`, `value` holds what else came, or null."""

    value: Json
    media: tuple[Media, ...] = ()
    # What the protocol says beside the value. Headers or metadata have lower-case names.
    headers: Mapping[str, str] = field(factory=dict, kw_only=True, eq=False, repr=False)
    status: int | None = field(default=None, kw_only=True, eq=False)  # HTTP's
    next_address: str | None = field(default=None, kw_only=True, eq=False, repr=False)  # of a page
    retry_after: float | None = field(default=None, kw_only=True, eq=False)
    note: str | None = field(default=None, kw_only=True)  # Crank's own words, for the caller


@frozen
class Batch:
    """The messages that arrived together, bounded in count and size by the adapter."""

    items: list[Json]
    malformed: int = 0  # messages skipped as oversized or undecodable
    resume: Json = None  # storable; opens the stream again just after this batch
    is_last: bool = False  # it is known already that nothing follows
    is_gap: bool = False  # messages before it were lost, though the stream was to be resumed


@frozen
class Delivery:
    """What an upstream has posted to Crank."""

    item: Json
    id: str | None = None  # the same when it is posted again


# Is called before each read of a socket, and says whether it waited. If the read may be put off, it
# is given a wait that ends once much has arrived, or the connection has ended.
Pause: TypeAlias = Callable[[Callable[[], Awaitable[None]] | None], Awaitable[bool]]


class Stream:
    """An open stream. It reads from the upstream only about as fast as `receive` is called."""

    # Whether a clean end, by this protocol's rules, asks the client to open it again.
    reopens: bool = False
    # The pause before reconnecting that the upstream asked for, in seconds.
    retry_after: float | None = None

    @property
    def has_partial(self) -> bool:
        """Whether part of a message has been read, as far as the adapter can tell."""
        return False

    def pace(self, pause: Pause) -> None:
        """Await `pause` before each read from now on, if a read that is put off loses nothing."""

    async def receive(self) -> Batch | None:
        """Wait for the next batch, or return None at a clean end.

        What came before a failure is returned before the failure is raised. A heartbeat's
        deadline runs only while this waits, so back-pressure never looks like a dead peer.
        """
        raise NotImplementedError

    async def send(self, message: Json) -> None:
        """Send a caller's message, which fits `Description.send_input`, while `receive` waits."""
        raise InvalidArguments("This stream takes no messages.")


@frozen(kw_only=True)
class Deferred:
    """Where work stands that the upstream is doing on its own."""

    ticket: Json  # storable; holds no credential of Crank's. May be null unless it is pending
    state: DeferredState = "pending"
    reply: Reply = Reply(None)  # the upstream's latest answer
    progress: Json = None
    retry_after: float | None = None


class Adapter(Generic[RequestT]):
    """Implements what its protocol's `transports` declare. Creating one does no I/O."""

    async def prepare(self) -> None:
        """Check the upstream's settings and load its description. Runs before anything else.

        Raises `ConfigError` for the operator's fault. An `UpstreamError` means that the
        description cannot be fetched now, and this is called again later.
        """

    def describe(self, request: RequestT) -> Description:
        """Describe an operation from what `prepare` loaded. Raises `ConfigError`."""
        raise NotImplementedError

    def offered_requests(self) -> list[JsonObject]:
        """List the requests that the upstream's description offers, as written in a workspace."""
        return []

    async def survey(self, *, may_start: bool) -> None:
        """Ask what the upstream offers now, for `compare`. Only `may_start` starts a program."""

    def compare(self, request: RequestT, *, has_input: bool) -> None:
        """Raise `ConfigError` if the upstream was last seen to differ from what agents are told.

        An `UpstreamError` says why it could not be asked.
        """

    def preview(self, call: Call[RequestT]) -> JsonObject:
        """Show what would be sent, with credentials masked, without sending anything."""
        return {"arguments": call.scope.args}

    async def call(self, call: Call[RequestT]) -> Reply:
        """Send one request and return its answer."""
        raise NotImplementedError

    def stream(
        self, call: Call[RequestT], resume: Json = None
    ) -> AbstractAsyncContextManager[Stream]:
        """Connect on entry and disconnect on exit. Errors are never raised in a group."""
        raise NotImplementedError

    def submit(
        self, call: Call[RequestT]
    ) -> AbstractAsyncContextManager[Deferred | Reply | Stream]:
        """Start work, at most once. An upstream may also answer in full, or with a stream."""
        raise NotImplementedError

    async def check(self, call: Call[RequestT], ticket: Json) -> Deferred:
        """Ask once how deferred work stands."""
        raise NotImplementedError

    async def fetch(self, call: Call[RequestT], done: Deferred) -> Reply:
        """Return the result of work that is done, given its last check."""
        return done.reply

    async def cancel(self, call: Call[RequestT], ticket: Json) -> bool:
        """Ask the upstream to stop deferred work, and say whether it agreed."""
        return False

    async def accept(self, headers: Mapping[str, str], body: bytes) -> Delivery:
        """Check and read a post, if the protocol `is_pushed`. Headers have lower-case names."""
        raise NotImplementedError

    async def aclose(self) -> None:
        """Release connections, threads and processes. Nothing is in flight by then."""


@frozen(kw_only=True)
class AdapterContext:
    """What the runtime gives an adapter."""

    name: str  # the upstream's
    root: Path  # relative paths in settings start here
    secrets: Secrets
    # Starts a task that outlives the call that needed it. It is cancelled after `aclose`.
    spawn: Callable[[Callable[[], Awaitable[object]]], None]
    # For descriptions fetched from the upstream. It may not exist yet; None means keep nothing.
    cache_dir: Path | None = None
    bounds: AdapterBounds = FIXED
    vault: Vault = field(factory=Vault)
    # Hides what any operation on the upstream redacts, in text that is no call's.
    redact: Callable[[str], str] = str


def importer_context(request: ImportRequest) -> AdapterContext:
    """Return the context in which an importer asks a live server to describe itself."""

    def refuse_task(_: object) -> None:
        raise RuntimeError("only OAuth2 starts tasks, and an import has no `auth`")

    secrets = Secrets(Path(), {})
    return AdapterContext(name=request.name, root=Path(), secrets=secrets, spawn=refuse_task)


@frozen(kw_only=True)
class ProtocolSpec:
    """A protocol's registration. Importing it must stay cheap: load libraries in the factories."""

    name: str
    title: str
    upstream_type: type[Upstream]
    request_type: type
    transports: frozenset[TransportBehavior]
    create_adapter: Callable[[Any, AdapterContext], Adapter[Any]]
    background: bool = True  # whether any of its operations can run with nobody waiting
    derives_input: bool = True  # whether a `Description` can have an `input`
    is_pushed: bool = False  # the upstream posts to Crank, so each operation is a feed
    importers: Mapping[str, Importer] = field(factory=dict)  # by the kind of description
