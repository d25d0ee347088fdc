"""Crank: an MCP gateway that turns APIs, endless streams and long jobs into agents' tools.

The names here and in `crank.testing` are the public API. They are imported on first use, so that
the command starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

# ruff: noqa: F405
__all__ = [  # noqa: RUF022
    # Running a workspace
    "open_runtime", "Runtime", "Session", "Job", "ToolError", "WorkspaceError", "Problem",
    "execute_window_operation", "StreamSession", "StreamSessionId", "AsyncJobHandle", "AsyncJobId",
    "StreamStatus", "JobStatus",
    # Tasks for a model
    "run_submit_task", "SubmitTaskRequest", "AgentEventSink", "TaskCompletion", "LlmConfig",
    # Settings
    "Workspace", "Operation", "ExecutionConfig", "ExecutionMode", "StreamingConfig",
    "AggregationMode", "ReconnectConfig", "JobConfig", "OutputConfig", "Toolset", "ToolBinding",
    "AccessConfig", "Limits", "SnapshotCase", "Upstream", "Retries", "Tls", "BearerAuth",
    "BasicAuth", "ApiKeyAuth", "OAuth2Auth",
    "OAuthConfig",
    # The built-in protocols' settings
    "RestUpstream", "RestRequest", "Style", "FilePart", "HttpAllow", "GrpcUpstream", "GrpcRequest",
    "ProtoFiles", "WebSocketUpstream", "WebSocketRequest", "ReplyRules", "Heartbeat",
    "SoapUpstream", "SoapRequest", "UsernameToken", "GraphQLUpstream", "GraphQLRequest",
    "Subscriptions",
    "BrowserAllow", "BrowserRequest", "BrowserUpstream",
    # A host's own protocol
    "protocol_from", "ProtocolSpec", "Adapter", "AdapterContext", "TransportBehavior",
    "Description", "Call", "Reply", "Media", "Stream", "Batch", "Deferred", "about", "render",
    "UpstreamError", "UpstreamUnreachable", "UpstreamTimeout", "UpstreamMalformed", "TooLarge",
    "InvalidArguments", "PolicyDenied", "Overloaded", "ConfigError",
]  # fmt: skip

if TYPE_CHECKING:
    from crank._api import *  # noqa: F403
else:  # hidden from type checkers, which would take any misspelt name for an attribute

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'crank' has no attribute {name!r}")
        return getattr(import_module("crank._api"), name)

    def __dir__():
        return [*__all__, *(name for name in globals() if name.startswith("__"))]
