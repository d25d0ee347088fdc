"""Carrying out a planned import."""

import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from crank.importing.planning import Plan


def write_plan(plan: Plan, root: Path) -> None:
    """Make the plan's changes, each file whole or not at all. Raises `OSError`."""
    for name, content in plan.changes.items():
        if content is None:
            (root / name).unlink(missing_ok=True)
        else:
            _replace((root / name).resolve(), content)


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Hidden, so that a running gateway does not take it for one of the workspace's files.
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        draft.write_bytes(content)
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
