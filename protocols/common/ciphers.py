"""AES-GCM, with a random nonce in front. Its library is slow to import, and seldom needed."""

import os

_NONCE_BYTES = 12


def encrypt(key: bytes, data: bytes, place: bytes | None = None) -> bytes:
    """Return data that opens only with the same key, and for the same place."""
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    nonce = os.urandom(_NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, data, place)


def decrypt(key: bytes, sealed: bytes, place: bytes | None = None) -> bytes:
    """Undo `encrypt`. Raises `ValueError` if anything differs."""
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    try:
        return AESGCM(key).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], place)
    except InvalidTag:
        raise ValueError("it was encrypted under another key, or altered") from None
