"""Writing a proposal's files: all of them or none."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from crank.admin.editing.drafts import Proposal
from crank.admin.errors import ApiError, stale


def save(proposal: Proposal, root: Path) -> None:
    """Make the changes, unless a file is no longer as expected. This blocks."""
    try:
        with _locked(root):
            before = {name: _content(root / name) for name in proposal.changes}
            for name, expected in proposal.expected.items():
                if before[name] not in (expected, proposal.changes[name]):
                    raise stale(name) if expected else _in_the_way(name)
            _replace_all(proposal.changes, before, root)
    except OSError as error:
        message = f"The workspace cannot be written ({error.strerror}), so nothing was changed."
        raise ApiError(500, "write_failed", message) from None


def _in_the_way(name: str) -> ApiError:
    return ApiError(409, "already_exists", f"{name} exists. Choose another name, or remove it.")


def _replace_all(
    changes: dict[str, bytes | None], before: dict[str, bytes | None], root: Path
) -> None:
    with ExitStack() as drafts, ExitStack() as undo:
        # Whatever is likely to fail, such as a full disk, fails before anything is in place.
        ready = {name: _draft(root / name, content, drafts) for name, content in changes.items()}
        for name, draft in ready.items():
            _put(root / name, draft)
            undo.callback(lambda n: _put(root / n, _draft(root / n, before[n], drafts)), name)
        undo.pop_all()


def _draft(path: Path, content: bytes | None, drafts: ExitStack) -> Path | None:
    if content is None:
        return None
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    # Hidden, so that a reload does not take it for one of the workspace's files.
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    drafts.callback(draft.unlink, missing_ok=True)
    with draft.open("wb") as file:
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    return draft


def _put(path: Path, draft: Path | None) -> None:
    if draft is None:
        path.unlink(missing_ok=True)
    else:
        draft.replace(path.resolve())


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keep the gateway's other workers from writing between the comparison and the change."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            with suppress(OSError):  # some network file systems cannot lock a folder
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
