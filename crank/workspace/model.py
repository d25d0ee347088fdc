"""The configuration model: what a workspace says, as frozen types."""

import re
from enum import StrEnum
from typing import Any, Literal

from attrs import field, frozen

from crank.protocols.common.contract import TransportBehavior
from crank.protocols.common.settings import (
    KIB,
    MIB,
    ByteSize,
    Duration,
    ExpressionText,
    Schema,
    about,
)
from crank.protocols.common.upstream import Tls, Upstream

MINUTE = 60.0
HOUR = 60 * MINUTE
DAY = 24 * HOUR
_INSTANT = 0.001


class ExecutionMode(StrEnum):
    """How an operation is offered to agents."""

    UNARY = "unary"
    WINDOW = "window"
    SESSION = "session"
    ASYNC_JOB = "async_job"


class AggregationMode(StrEnum):
    """What an answer holds of a stream's items."""

    RAW_ITEMS = "raw_items"
    SUMMARY_ONLY = "summary_only"
    SUMMARY_PLUS_SAMPLES = "summary_plus_samples"


@frozen(kw_only=True)
class ReconnectConfig:
    """Opening a stream again after it breaks."""

    attempts: int = field(
        default=5, metadata=about("Tries in a row that may bring no new item.", minimum=1)
    )
    backoff: Duration = field(
        default=0.5, metadata=about("The first pause; it doubles, with jitter.", minimum=0)
    )
    request: dict[str, Any] | None = field(
        default=None,
        metadata=about("Merged over the request to go on after the last item, `${last.x}`."),
    )


@frozen(kw_only=True)
class StreamingConfig:
    """The limits of a window, a session, or a job over a stream."""

    window: Duration = field(
        default=5.0, metadata=about("How long a window collects.", minimum=_INSTANT)
    )
    max_items: int = field(default=100, metadata=about("Items in one answer.", minimum=1))
    aggregation: AggregationMode = field(
        default=AggregationMode.RAW_ITEMS, metadata=about("What an answer holds of the items.")
    )
    samples: int = field(default=5, metadata=about("Items shown beside a summary.", minimum=0))
    buffer_items: int = field(
        default=10_000, metadata=about("Items that a session holds.", minimum=1)
    )
    buffer_bytes: ByteSize = field(
        default=8 * MIB, metadata=about("Bytes that a session holds.", minimum=1)
    )
    overflow: Literal["drop_oldest", "block"] = field(
        default="drop_oldest",
        metadata=about("With a full buffer: drop the oldest items, or stop reading the upstream."),
    )
    idle_timeout: Duration = field(
        default=5 * MINUTE,
        metadata=about("A session not polled for this long expires.", minimum=_INSTANT),
    )
    max_lifetime: Duration = field(
        default=HOUR,
        metadata=about("A session stops after this long, and can be drained.", minimum=_INSTANT),
    )
    reconnect: ReconnectConfig | None = field(
        default=None, metadata=about("Open the stream again when it breaks. Off by default.")
    )
    until: ExpressionText | None = field(
        default=None, metadata=about("Holds for the item that ends the stream.", literal=True)
    )
    failed: ExpressionText | None = field(
        default=None, metadata=about("Holds for an item that fails the stream.", literal=True)
    )


@frozen(kw_only=True)
class PagesConfig:
    """Reading every page of a list, as one stream of its elements."""

    items: ExpressionText = field(default="@", metadata=about("A page's list.", literal=True))
    next: dict[str, Any] | None = field(
        default=None,
        metadata=about(
            "Merged over the request for the next page; may use `${page.x}`, `${last.x}` and "
            "`${count.x}`. By default, the `Link` header is followed."
        ),
    )
    more: ExpressionText | None = field(
        default=None, metadata=about("Holds for a page that is not the last.", literal=True)
    )


@frozen(kw_only=True)
class WatchConfig:
    """Repeating a request, as a stream of what changes."""

    interval: Duration = field(
        default=5.0, metadata=about("The pause between requests.", minimum=0)
    )
    items: ExpressionText | None = field(
        default=None,
        metadata=about("The reply's list. Without it, each new reply is an item.", literal=True),
    )
    key: ExpressionText | None = field(
        default=None,
        metadata=about("Identifies an element, so that only changes are items.", literal=True),
    )
    next: dict[str, Any] | None = field(
        default=None, metadata=about("Merged over each later request, as `pages.next` is.")
    )


@frozen(kw_only=True)
class FeedConfig:
    """Sharing one connection among the windows and sessions that ask for the same."""

    linger: Duration = field(
        default=30.0, metadata=about("How long the connection outlives its last reader.", minimum=0)
    )
    history: Duration | None = field(
        default=None,
        metadata=about("How long items are kept, for `collect.since`.", minimum=_INSTANT),
    )
    max_bytes: ByteSize = field(
        default=64 * MIB, metadata=about("Items kept in the store; the oldest go.", minimum=KIB)
    )


@frozen(kw_only=True)
class JobConfig:
    """How to follow work that the upstream does on its own. Requests are the protocol's."""

    status: Any = field(
        default=None, metadata=about("The request that asks how it stands; may use `${reply.x}`.")
    )
    result: Any = field(
        default=None, metadata=about("The request for the result; may also use `${status.x}`.")
    )
    cancel: Any = field(default=None, metadata=about("The request that cancels it."))
    done: ExpressionText | None = field(
        default=None, metadata=about("Holds for a status once the work is done.", literal=True)
    )
    failed: ExpressionText | None = field(
        default=None, metadata=about("Holds for a status once the work has failed.", literal=True)
    )
    progress: ExpressionText | None = field(
        default=None, metadata=about("Picks the progress out of a status or item.", literal=True)
    )
    poll_interval: Duration = field(
        default=1.0,
        metadata=about("The pause between checks, unless the upstream names one.", minimum=0.01),
    )
    task: Literal["optional", "required"] | None = field(
        default=None, metadata=about("Also publish the operation's own name, as an MCP task.")
    )

    @property
    def progress_total(self) -> int | None:
        """A bare number may be a count or a share. Only its field's name makes it a percentage."""
        name = (self.progress or "").strip()
        return 100 if re.fullmatch(r"[\w.]*(percent|pct)\w*", name, re.I) else None


@frozen(kw_only=True)
class ExecutionConfig:
    """How an operation runs."""

    mode: ExecutionMode = field(
        default=ExecutionMode.UNARY, metadata=about("How it is offered to agents.")
    )
    transport: TransportBehavior | None = field(
        default=None, metadata=about("How the exchange goes. Derived by default.")
    )
    timeout: Duration | None = field(
        default=None,
        metadata=about(
            "The whole call (30s) or job (1h); for a window or session, the connect (30s).",
            minimum=_INSTANT,
        ),
    )
    retention: Duration | None = field(
        default=None,
        metadata=about(
            "How long a finished session or cut result (10m), or a job (24h), stays readable.",
            minimum=_INSTANT,
        ),
    )
    streaming: StreamingConfig = field(factory=StreamingConfig, metadata=about("Stream limits."))
    job: JobConfig = field(factory=JobConfig, metadata=about("Following deferred work."))
    pages: PagesConfig | None = field(default=None, metadata=about("Read every page of a list."))
    watch: WatchConfig | None = field(default=None, metadata=about("Poll for changes."))
    feed: FeedConfig | None = field(
        default=None, metadata=about("Share the connection, and keep a history.", bare=True)
    )

    @property
    def is_polled(self) -> bool:
        """Whether its stream is made of calls."""
        return self.mode != ExecutionMode.UNARY and bool(self.pages or self.watch)

    @property
    def effective_timeout(self) -> float:
        """`timeout`, or the mode's default."""
        return self.timeout or (HOUR if self.mode == ExecutionMode.ASYNC_JOB else 30.0)

    @property
    def effective_retention(self) -> float:
        """`retention`, or the mode's default."""
        return self.retention or (DAY if self.mode == ExecutionMode.ASYNC_JOB else 10 * MINUTE)


@frozen(kw_only=True)
class OutputConfig:
    """What of an upstream's data reaches the agent."""

    redact: list[str] = field(
        factory=list,
        metadata=about("Keys or dotted paths to hide, at any depth, in any case.", literal=True),
    )
    where: ExpressionText | None = field(
        default=None, metadata=about("Keep only the items for which this holds.", literal=True)
    )
    select: ExpressionText | None = field(
        default=None, metadata=about("Reshape each item, or the result.", literal=True)
    )
    max_bytes: ByteSize = field(
        default=32 * KIB, metadata=about("The whole payload, as compact JSON.", minimum=KIB)
    )
    read_as: Literal["json", "text", "binary"] | None = field(
        default=None,
        metadata=about("How to read a reply, whatever its content type says.", key="as"),
    )
    failed: ExpressionText | None = field(
        default=None, metadata=about("Holds for a reply that is a failure.", literal=True)
    )
    statuses: dict[str, Any] = field(
        factory=dict, metadata=about("The result for an HTTP status.", literal=True)
    )
    headers: list[str] = field(
        factory=list, metadata=about("Reply headers or gRPC metadata to show.", literal=True)
    )
    blocks: list[str] = field(
        factory=list,
        metadata=about("Paths of base64 values that become content blocks.", literal=True),
    )
    selectable: bool = field(
        default=False, metadata=about("Let a unary tool's caller pass `collect: {select}`.")
    )


@frozen(kw_only=True)
class AfterStep:
    """A call that is made once an operation's work has ended, however it ended."""

    upstream: str | None = field(
        default=None, metadata=about("By default, the operation's.", literal=True)
    )
    request: Any = field(metadata=about("What to send; may use `${steps.NAME.x}`."))


@frozen(kw_only=True)
class BeforeStep(AfterStep):
    """A call that is made before an operation's own request."""

    name: str | None = field(
        default=None, metadata=about("Its reply is `${steps.NAME}`.", key="as", literal=True)
    )
    again: bool = field(default=False, metadata=about("Repeat it for each reconnect and recovery."))


@frozen(kw_only=True)
class Operation:
    """One thing that an upstream does, which becomes a tool or a family of tools."""

    upstream: str = field(metadata=about("The upstream's name.", literal=True))
    description: str = field(default="", metadata=about("What a model is told.", literal=True))
    title: str | None = field(default=None, metadata=about("A name for people.", literal=True))
    tags: list[str] = field(
        factory=list, metadata=about("Words by which `crank_search` finds it.", literal=True)
    )
    input: Schema | None = field(
        default=None, metadata=about("The arguments, as a JSON Schema.", literal=True)
    )
    request: Any = field(factory=dict, metadata=about("What to send, in the protocol's terms."))
    before: list[BeforeStep] = field(factory=list, metadata=about("Calls that prepare this one."))
    after: list[AfterStep] = field(factory=list, metadata=about("Calls that clean up at the end."))
    execution: ExecutionConfig = field(factory=ExecutionConfig, metadata=about("How it runs."))
    output: OutputConfig = field(factory=OutputConfig, metadata=about("What the agent sees."))
    read_only: bool | None = field(
        default=None, metadata=about("It changes nothing. Derived by default.")
    )
    destructive: bool | None = field(
        default=None, metadata=about("It may destroy data. Derived by default.")
    )
    idempotent: bool | None = field(
        default=None,
        metadata=about("Repeating it is harmless: it is retried, and run again after a crash."),
    )
    repair: bool = field(
        default=True,
        metadata=about('Accept an argument in another unambiguous form, such as `"7"` for 7.'),
    )

    @property
    def upstreams(self) -> list[str]:
        """Its own upstream, and any other that a step calls."""
        others = (step.upstream for step in (*self.before, *self.after) if step.upstream)
        return list(dict.fromkeys((self.upstream, *others)))


@frozen(kw_only=True)
class ToolBinding:
    """An operation in a toolset. A file may give just the operation's name."""

    operation: str = field(metadata=about("The operation's name, or a pattern with `*`."))
    alias: str | None = field(default=None, metadata=about("Its name in the toolset.", key="as"))


@frozen(kw_only=True)
class Toolset:
    """A choice of operations, served at `/mcp/NAME`."""

    tools: list[ToolBinding] = field(metadata=about("Its operations.", literal=True))
    description: str = field(
        default="", metadata=about("Instructions for clients that connect.", literal=True)
    )
    discovery: Literal["list", "search"] = field(
        default="list",
        metadata=about("`search` lists only tools to search, describe and call the rest."),
    )
    state_tool: bool = field(
        default=False, metadata=about("Also offer `crank_state`, the whole gateway's overview.")
    )
    exclude: list[str] = field(
        factory=list, metadata=about("Operations to leave out: names or patterns.", literal=True)
    )
    ignore_arguments: list[str] = field(
        factory=list,
        metadata=about("Arguments that a client adds to calls. They are dropped.", literal=True),
    )
    structured_content: Literal["always", "without_blocks", "never"] = field(
        default="always",
        metadata=about("When answers have `structuredContent`. Some clients show nothing else."),
    )


@frozen(kw_only=True)
class OAuthConfig:
    """The outside issuer whose access tokens are accepted."""

    issuer: str = field(metadata=about("Its URL, exactly as its tokens' `iss` has it."))
    audience: str = field(
        metadata=about("What `aud` must hold: usually the gateway's URL, up to `/mcp`.")
    )
    jwks_url: str | None = field(
        default=None, metadata=about("Its signing keys. By default, found through its metadata.")
    )
    scopes: list[str] = field(
        factory=list, metadata=about("Scopes that every token needs.", literal=True)
    )
    toolset_scopes: dict[str, list[str]] = field(
        factory=dict,
        metadata=about("More scopes, by toolset. `/mcp` needs them all.", literal=True),
    )
    scope_prefix: str = field(
        default="",
        metadata=about("What clients put before a scope to ask for it: `api://APP` for Entra."),
    )
    app_roles: dict[str, list[str]] = field(
        factory=dict,
        metadata=about("The scopes that each of an application token's `roles` has.", literal=True),
    )
    tls: Tls = field(factory=Tls, metadata=about("TLS settings for reaching the issuer."))
    proxy: str | None = field(
        default=None, repr=False, metadata=about("An HTTP proxy's URL, for reaching the issuer.")
    )

    def scopes_for(self, toolset: str | None) -> list[str]:
        """Return the scopes that a toolset needs. All tools together need every toolset's."""
        names = self.toolset_scopes if toolset is None else [toolset]
        more = [scope for name in names for scope in self.toolset_scopes.get(name, ())]
        return list(dict.fromkeys(self.scopes + more))

    def scopes_to_ask(self, toolset: str | None) -> list[str]:
        """Return those scopes as a client must spell them to the issuer."""
        prefix = self.scope_prefix and self.scope_prefix.removesuffix("/") + "/"
        return [prefix + scope for scope in self.scopes_for(toolset)]


@frozen(kw_only=True)
class AccessConfig:
    """Who may call."""

    mode: Literal["open", "keys", "oauth"] = field(
        default="open", metadata=about("What a caller must show. Keys work in `oauth` mode too.")
    )
    oauth: OAuthConfig | None = field(default=None, metadata=about("The issuer of tokens."))
    public_url: str | None = field(
        default=None, metadata=about("Where callers reach the gateway, if behind a proxy.")
    )
    open_metrics: bool = field(
        default=False, metadata=about("Serve `/metrics` without the admin token.")
    )
    allowed_hosts: list[str] = field(
        factory=list, metadata=about("`Host` names to accept beside the gateway's own.")
    )
    allowed_origins: list[str] = field(
        factory=list, metadata=about("Browser origins to accept beside the gateway's own.")
    )
    state_tool: bool = field(
        default=False, metadata=about("Offer `crank_state`, the gateway's overview, at `/mcp`.")
    )


@frozen(kw_only=True)
class Limits:
    """Bounds on the gateway as a whole."""

    sessions: int = field(
        default=10_000, metadata=about("Running sessions, on all nodes together.", minimum=1)
    )
    jobs: int = field(
        default=10_000, metadata=about("Running jobs, on all nodes together.", minimum=1)
    )
    sessions_per_caller: int | None = field(
        default=None, metadata=about("Running sessions that one caller may have.", minimum=1)
    )
    jobs_per_caller: int | None = field(
        default=None, metadata=about("Running jobs that one caller may have.", minimum=1)
    )
    requests_per_minute: int | None = field(
        default=None, metadata=about("MCP requests that one process takes.", minimum=1)
    )
    requests_per_minute_per_caller: int | None = field(
        default=None, metadata=about("Those that it takes from one caller.", minimum=1)
    )
    memory_bytes: ByteSize = field(
        default=320 * MIB,
        metadata=about(
            "Memory for the requests, replies and buffers that one process holds.", minimum=8 * MIB
        ),
    )
    buffered_bytes: ByteSize = field(
        default=2048 * MIB,
        metadata=about(
            "What one process's sessions hold, up to half of `memory_bytes`.", minimum=1
        ),
    )
    buffered_bytes_per_caller: ByteSize | None = field(
        default=None, metadata=about("The same, for one caller's sessions.", minimum=1)
    )
    results_bytes: ByteSize = field(
        default=256 * MIB,
        metadata=about("Cut results kept for `crank_read`; the oldest go first.", minimum=KIB),
    )
    store_bytes: ByteSize = field(
        default=4096 * MIB, metadata=about("The SQLite store's size.", minimum=MIB)
    )
    usage_retention: Duration = field(
        default=7 * DAY, metadata=about("How long usage records are kept.", minimum=1)
    )
    audit_retention: Duration = field(
        default=90 * DAY, metadata=about("How long the audit record is kept.", minimum=1)
    )


@frozen(kw_only=True)
class SnapshotCase:
    """A call whose answer `crank snapshot` compares with an approved one."""

    tool: str = field(metadata=about("The tool to call.", literal=True))
    args: dict[str, Any] = field(factory=dict, metadata=about("Its arguments.", literal=True))
    toolset: str | None = field(
        default=None, metadata=about("The toolset to call it in.", literal=True)
    )
    select: ExpressionText | None = field(
        default=None, metadata=about("The slice of the answer to compare.", literal=True)
    )


@frozen(kw_only=True)
class LlmConfig:
    """The model that carries out the instructions of `crank run` and the console."""

    url: str = field(
        metadata=about("An OpenAI-compatible API: its base, or its `/chat/completions` URL.")
    )
    model: str = field(metadata=about("The model's name there."))
    api_key: str | None = field(
        default=None, repr=False, metadata=about("Sent as a bearer token.", secret=True)
    )
    max_steps: int = field(
        default=20, metadata=about("How often a task may ask the model.", minimum=1)
    )
    timeout: Duration = field(
        default=10 * MINUTE,
        metadata=about("The whole task, its tool calls included.", minimum=_INSTANT),
    )


@frozen(kw_only=True)
class Workspace:
    """All of a gateway's configuration."""

    version: Literal[1] = field(default=1, metadata=about("The format's version."))
    upstreams: dict[str, Upstream] = field(factory=dict, metadata=about("The APIs, by name."))
    operations: dict[str, Operation] = field(factory=dict, metadata=about("The tools, by name."))
    toolsets: dict[str, Toolset] = field(factory=dict, metadata=about("Choices of operations."))
    access: AccessConfig = field(factory=AccessConfig, metadata=about("Who may call."))
    limits: Limits = field(factory=Limits, metadata=about("Bounds on the gateway."))
    llm: LlmConfig | None = field(default=None, metadata=about("The model that runs tasks."))
    snapshots: dict[str, SnapshotCase] = field(
        factory=dict, metadata=about("Calls for `crank snapshot`, by name.")
    )
