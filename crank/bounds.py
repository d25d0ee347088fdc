"""Every bound that is not a setting. `docs/limits.md` is made from these classes.

A runtime is given one `Bounds`, and passes it down to its doors, store and adapters. Tests pass
smaller ones, such as `Bounds(lease=1)`.
"""

import sys

from attrs import frozen

from crank.protocols.common.bounds import AdapterBounds, bound, fixed
from crank.protocols.common.settings import KIB, MIB, ByteSize, Duration


@frozen(kw_only=True, slots=False)
class ConnectionBounds:
    """Connections and callers"""

    client_descriptors: float = bound(0.3, "Clients' share of the limit on open files", "503")
    idle_connection: Duration = bound(75, "An idle connection", "Closed")
    stalled_client: Duration = bound(60, "A client that reads nothing", "Closed")
    body_timeout: Duration = bound(30, "Time for a body to arrive", "408")
    call_grace: Duration = bound(5, "A call in flight at shutdown", "`interrupted`")
    wait_grace: Duration = bound(1, "A window or a poll at shutdown", "`interrupted`")
    flush_timeout: Duration = bound(1, "The last responses at shutdown", "Closed")
    token_length: int = fixed(16_384, "Characters in an access token", "401")
    issuer_interval: Duration = bound(300, "The age of an issuer's keys", "They are fetched again")
    rated_callers: int = bound(100_000, "Callers whose rate is tracked", "The stalest is forgotten")
    posts_in_flight: int = bound(2000, "Webhooks and callbacks being stored", "503")
    workers: int = fixed(256, "Workers", "`--workers` is refused")


@frozen(kw_only=True, slots=False)
class McpBounds:
    """MCP"""

    message_bytes: ByteSize = fixed(4 * MIB, "A message", "413, or -32600 on stdio")
    message_containers: int = fixed(100_000, "Arrays and objects in it", "-32600")
    batch: int = fixed(100, "Messages in a batch", "-32600")
    in_flight: int = bound(20_000, "Requests in flight", "`overloaded`")
    stdio_unanswered: int = bound(256, "Unanswered requests on stdio", "Input waits")
    page_tools: int = bound(5000, "Tools on a page of `tools/list`", "`nextCursor`")
    page_bytes: ByteSize = bound(8 * MIB, "That page's size", "`nextCursor`")
    notifications: int = fixed(256, "A request's unsent notifications", "The oldest go, counted")
    keepalive: Duration = bound(15, "Silence on an event stream", "A comment is sent")
    replay_time: Duration = bound(300, "A finished legacy stream, kept for resuming", "It goes")
    replay_streams: int = bound(10_000, "Such streams", "The oldest go")
    replay_bytes: ByteSize = bound(32 * MIB, "Their size", "The oldest go")
    mcp_sessions: int = bound(50_000, "Legacy MCP sessions", "The stalest ends: 404")
    mcp_session_idle: Duration = bound(86_400, "One that is left unused", "It ends: 404")
    mcp_session_cache: Duration = bound(2, "The time that one is cached", "It is read again")


@frozen(kw_only=True, slots=False)
class CallBounds:
    """Arguments, calls and payloads"""

    quick_check_bytes: ByteSize = fixed(256 * KIB, "Arguments checked in-process", "A subprocess")
    quadratic_check_bytes: ByteSize = fixed(
        4 * KIB, "The same, with a lookaround, a backreference or `uniqueItems`", "A subprocess"
    )
    quick_check_depth: int = fixed(6, "Their levels, if the schema has `$ref`", "A subprocess")
    check_cpu: Duration = fixed(2, "That subprocess's CPU time", "`invalid_arguments`")
    check_memory: ByteSize = fixed(1024 * MIB, "Its memory", "`invalid_arguments`")
    check_processes: int = fixed(2, "Such subprocesses", "Checks wait")
    checks_waiting: int = fixed(32, "Checks waiting for one", "`overloaded`")
    repair_steps: int = fixed(500_000, "Steps to repair arguments", "They are checked as they came")
    faults: int = fixed(5, "Faults named in one error", "The rest show at the next call")
    faults_listed_bytes: ByteSize = fixed(
        4 * KIB, "Arguments with all faults named", "The first is"
    )
    idempotency_key: int = fixed(256, "Characters in an `idempotency_key`", "`invalid_arguments`")
    calls_waiting: int = bound(1000, "Calls waiting for a turn at an upstream", "`overloaded`")
    retry_pause: Duration = bound(5, "`Retry-After` in a call", "The caller gets `retry_after_ms`")
    asked_pause: Duration = fixed(300, "`Retry-After` between polls or reconnects", "Shortened")
    media_bytes: ByteSize = bound(8 * MIB, "Binary content in a reply", "`too_large`")
    summary_fields: int = fixed(100, "A summary's fields", "`fields_truncated`")
    summary_name: int = fixed(200, "Characters in a field's name", "`fields_truncated`")
    summary_values: int = fixed(200, "A field's distinct values", "`approximate`")
    summary_value: int = fixed(100, "Characters in a value", "`approximate`")
    window_overrun: Duration = bound(1, "Reading what came before a window's end", "`fell_behind`")
    listed_handles: int = bound(75, "Sessions, and jobs, in `crank_list`", "`truncated`")
    listed_feeds: int = bound(200, "Feeds in the overview", "The latest are shown")
    metric_tools: int = bound(1000, "Tools named in metrics", "The rest share one label")


@frozen(kw_only=True, slots=False)
class WorkBounds:
    """Sessions, feeds and jobs"""

    session_descriptors: float = bound(0.6, "Sessions' share of open files", "`overloaded`")
    wait_ms: int = fixed(50_000, "`wait_ms`", "The wait ends then")
    mailbox: int = bound(256, "Calls waiting on one session or job", "`overloaded`")
    send_timeout: Duration = bound(10, "A `_send`", "`upstream_timeout`")
    cancel_timeout: Duration = bound(8, "A job's cancel request", "`upstream_cancelled: false`")
    progress_bytes: ByteSize = bound(512, "A job's `progress`, and its last status", "Shortened")
    callback_bytes: ByteSize = bound(16 * MIB, "A post to a job's callback", "413")
    unread_posts: int = bound(100, "Posts that a job has yet to read", "503")
    callback_check: Duration = bound(0.25, "A post that came to another process", "It is found")
    page_refusals: int = bound(20, "429s in a row between pages", "`upstream_error`")
    failed_polls: int = fixed(20, "A watch's or feed's failures in a row", "The last error")
    pages_remembered: int = bound(10_000, "Pages checked for a repeat", "The oldest is forgotten")
    after_timeout: Duration = bound(30, "A step under `after`", "It is tried again")
    after_wait: Duration = bound(5, "An answer's wait for those steps", "They go on without it")
    after_pause: Duration = bound(30, "The pause when one may work later", "It is tried again")
    after_attempts: int = bound(120, "Such attempts", "It is given up, and logged")
    feeds: int = bound(2000, "Running feeds, on all nodes together", "`overloaded`")
    feed_tail_bytes: ByteSize = bound(32 * KIB, "A feed's items in memory", "The store is read")
    reader_tail_bytes: ByteSize = bound(256, "Or, if more, for each reader", "The store is read")
    background_writes: int = bound(200, "Writes a second that no call waits for", "They are spaced")
    background_reads: int = bound(1000, "Small HTTP reads a second, likewise", "They are spaced")
    read_pause: Duration = bound(10, "The pause before such a read", "It is made")


@frozen(kw_only=True, slots=False)
class StoreBounds:
    """The store and the cluster"""

    store_timeout: Duration = bound(10, "A wait for the store", "`store_unavailable`")
    queued_writes: int = bound(50_000, "Queued writes", "`store_unavailable`")
    lock_timeout: Duration = bound(5, "A wait for SQLite's lock", "`store_unavailable`")
    sweep_batch: int = bound(100, "Records retired in one commit", "Another commit follows")
    log_read_bytes: ByteSize = bound(128 * KIB, "One read of a feed's log", "Another follows")
    delivery_memory: Duration = bound(345_600, "A webhook delivery's id", "A repeat is taken")
    usage_rows: int = bound(2_000_000, "Usage records stored", "The oldest go")
    usage_unwritten: int = bound(100_000, "Those not yet written", "New ones go, and are logged")
    denial_rows: int = bound(100_000, "Refusals in the audit record", "The oldest go")
    lease: Duration = bound(10, "A node's lease", "Others take over its work")
    vault_turn: Duration = bound(60, "A node's turn to renew a stored token", "Another may")
    message_check: Duration = bound(1, "A lost wake-up from PostgreSQL", "The node looks anyway")


@frozen(kw_only=True, slots=False)
class ImportBounds:
    """Descriptions and imports"""

    describe_timeout: Duration = bound(30, "Loading a description", "Reported, and tried again")
    document_bytes: ByteSize = bound(64 * MIB, "A document of an import", "Refused")
    import_bytes: ByteSize = bound(256 * MIB, "All of them", "Refused")
    import_documents: int = bound(10_000, "Their number", "Refused")
    document_timeout: Duration = bound(60, "Fetching one", "Refused")
    document_redirects: int = bound(5, "Its redirects", "Refused")


@frozen(kw_only=True, slots=False)
class AdminBounds:
    """The admin API"""

    admin_body_bytes: ByteSize = bound(64 * MIB, "A request's body", "413")
    admin_page: int = fixed(1000, "A page of sessions or jobs", "`next_cursor`")
    shown_bytes: ByteSize = fixed(256 * KIB, "A session's latest items", "Fewer are shown")
    drafts: int = bound(4, "Drafts kept ready for test runs", "One is built again")
    draft_lifetime: Duration = bound(300, "The time that one is kept", "It is built again")
    usage_groups: int = bound(200, "Tools, and callers, in `/usage`", "The busiest are shown")
    usage_calls: int = bound(100_000, "Calls that it adds up", "It samples: `sampled_one_in`")


@frozen(kw_only=True, slots=False)
class ConsoleBounds:
    """Tasks and the console"""

    step_calls: int = bound(32, "Tool calls in one step", "The rest are refused")
    model_reply_bytes: ByteSize = bound(4 * MIB, "A model's reply", "`too_large`")
    conversation_bytes: ByteSize = bound(16 * MIB, "The conversation", "`too_large`")
    model_retry_pause: Duration = bound(0.5, "The first pause after a model's failure", "A retry")
    task_stop_timeout: Duration = bound(3, "A task's wait for its sessions", "They stop later")
    console_ping: Duration = bound(15, "The pause between pings on `/ws`")
    console_silence: Duration = bound(45, "A silent client of `/ws`", "Closed")
    console_recheck: Duration = bound(5, "Its credential's last check", "It is checked again")
    history_lines: int = bound(1000, "Lines of the console's history", "The oldest go")


@frozen(kw_only=True, slots=False)
class Bounds(
    ConnectionBounds,
    McpBounds,
    CallBounds,
    AdapterBounds,
    WorkBounds,
    StoreBounds,
    ImportBounds,
    AdminBounds,
    ConsoleBounds,
):
    """All of them."""


DEFAULT_BOUNDS = FIXED = Bounds()


def descriptor_limit() -> int:
    """Return the limit on open files, which clients and sessions each have a share of.

    What the two shares leave is for plain calls to upstreams, and for the store.
    """
    if sys.platform == "win32":  # sockets have no such limit there
        return sys.maxsize
    import resource

    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return sys.maxsize if soft == resource.RLIM_INFINITY else soft
