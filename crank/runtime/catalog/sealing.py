"""The keys that the vault's entries are encrypted under, with AES-GCM."""

import hmac
import os
import secrets
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import trio

from crank.protocols.common.ciphers import decrypt, encrypt
from crank.protocols.common.errors import KeyPath
from crank.protocols.common.vault import VaultLocked
from crank.workspace.problems import Problem

KEY_VARIABLE = "CRANK_SECRET_KEY"
OLD_KEY_VARIABLE = "CRANK_OLD_SECRET_KEY"
KEY_FILE = "secret.key"
_SET_A_KEY = f"set {KEY_VARIABLE} to what `openssl rand -hex 32` prints, the same on every node"
_STRONG_KEY_LENGTH = 32


class Keys:
    """The operator's key encrypts, or without one a key in a file of the workspace's state.

    That file and the old key also decrypt, so that a change of key loses nothing.
    """

    def __init__(self, environ: Mapping[str, str], state_folder: Path | None) -> None:
        self._given = environ.get(KEY_VARIABLE, "").strip()
        self._old = environ.get(OLD_KEY_VARIABLE, "").strip()
        self._file = state_folder / KEY_FILE if state_folder else None
        self._keys: dict[str, bytes] = {}  # by id; the first encrypts

    def advice(self, path: KeyPath, guarded: str = "its stored tokens") -> list[Problem]:
        """Say what is amiss for something that needs the key."""
        if len(self._given) >= _STRONG_KEY_LENGTH:
            return []
        if self._given:
            message = f"the key to {guarded} is a {KEY_VARIABLE} short enough to guess"
            fix = f"move it to {OLD_KEY_VARIABLE}, and {_SET_A_KEY}"
        else:
            message = f"without {KEY_VARIABLE}, the key to {guarded} is .crank/{KEY_FILE}"
            fix = f"unless that file lasts and there is one machine, {_SET_A_KEY}"
        return [Problem(path, message, fix, "warning")]

    def use_a_passing_key(self) -> None:
        """Need no key of the operator's, as the store ends with the process."""
        self._keys = {"passing": os.urandom(32)}

    async def current(self) -> str:
        """Return the id of the key that encrypts. Raises `VaultLocked`."""
        if not self._keys:
            self._keys = await trio.to_thread.run_sync(self._load)
        return next(iter(self._keys))

    async def seal(self, data: bytes, place: bytes) -> tuple[str, bytes]:
        """Return a key's id, and data that it opens only for the same place."""
        key_id = await self.current()
        return key_id, encrypt(self._keys[key_id], data, place)

    async def unseal(self, key_id: str, sealed: bytes, place: bytes) -> bytes:
        """Undo `seal`. Raises `VaultLocked`."""
        await self.current()
        with suppress(KeyError, ValueError):
            return decrypt(self._keys[key_id], sealed, place)
        raise VaultLocked(
            "The stored credential was encrypted under another key, or altered. The operator "
            f"should give that key as {KEY_VARIABLE} or {OLD_KEY_VARIABLE}."
        )

    async def sign(self, data: bytes) -> list[str]:
        """Return data's signature under each key, the current one first. Raises `VaultLocked`."""
        await self.current()
        own_keys = (hmac.digest(key, b"crank signing", "sha256") for key in self._keys.values())
        return [hmac.digest(key, data, "sha256")[:16].hex() for key in own_keys]

    def _load(self) -> dict[str, bytes]:
        from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

        in_file = ""
        if self._file:
            with suppress(OSError, UnicodeError):
                if not (self._given or self._file.exists()):
                    _create(self._file)
                in_file = self._file.read_text().strip()
        if not (self._given or in_file):
            raise VaultLocked(
                "There is no key to store a credential under, and no file could be made for one. "
                f"The operator should {_SET_A_KEY}."
            )
        derived = [
            Scrypt(b"crank vault", length=40, n=2**14, r=8, p=1).derive(os.fsencode(text))
            for text in (self._given, in_file, self._old)
            if text
        ]
        return {each[32:].hex(): each[:32] for each in derived}


def _create(path: Path) -> None:
    """Make a key's file whole or not at all. Of processes that race, the first wins."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    (path.parent / ".gitignore").write_text("*\n")
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
        draft.write(secrets.token_hex(32) + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, path)
