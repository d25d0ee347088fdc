"""The Model Context Protocol: one dispatcher for every revision, behind HTTP and stdio."""

from crank.mcp.http.app import open_mcp_app

__all__ = ["open_mcp_app"]
