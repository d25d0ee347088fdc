"""The public names, which `crank` hands out."""

from crank.actors.lifecycle import JobStatus, StreamStatus
from crank.actors.records import AsyncJobHandle, AsyncJobId, StreamSession, StreamSessionId
from crank.errors import ToolError
from crank.protocols.contract import TransportBehavior
from crank.runtime.core import Runtime
from crank.runtime.opening import open_runtime
from crank.runtime.window import execute_window_operation
from crank.workspace.model import (
    AggregationMode,
    ExecutionConfig,
    ExecutionMode,
    Operation,
    StreamingConfig,
    Workspace,
)
from crank.workspace.problems import WorkspaceError

__all__ = [
    "AggregationMode",
    "AsyncJobHandle",
    "AsyncJobId",
    "ExecutionConfig",
    "ExecutionMode",
    "JobStatus",
    "Operation",
    "Runtime",
    "StreamSession",
    "StreamSessionId",
    "StreamStatus",
    "StreamingConfig",
    "ToolError",
    "TransportBehavior",
    "Workspace",
    "WorkspaceError",
    "execute_window_operation",
    "open_runtime",
]
