"""Crank: an MCP gateway that turns APIs, endless streams and long jobs into agents' tools.

The names here and in `crank.testing` are the public API. Each is imported on first use, so that
the command starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from crank._api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # Sub-packages are looked up here too, and must not load the whole runtime.
    if name[0].isupper() or "_" in name.strip("_") or name == "__all__":
        api = import_module("crank._api")
        if name == "__all__" or name in api.__all__:
            return getattr(api, name)
    raise AttributeError(f"module 'crank' has no attribute {name!r}")
