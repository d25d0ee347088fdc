"""Merging small HTTP/2 DATA frames before h2 sees them. No I/O.

Servers send a frame for each message, and h2 takes longer over a frame than protobuf takes to
decode its message. The bytes of each stream, and the window that they use, stay the same.
"""

import struct

# The protocol's default, which Crank never raises.
MAX_FRAME_BYTES = 16384

# The length and the type share the first word. A DATA frame's type is 0.
_HEADER = struct.Struct(">IBI")


class FrameMerger:
    """Takes a connection's bytes, and gives back whole frames."""

    def __init__(self) -> None:
        self._partial = b""

    def merge(self, data: bytes) -> bytes:
        """Return the frames that are complete. Raises `ValueError` for one that is too long."""
        data = self._partial + data
        output: list[bytes] = []
        runs: dict[int, list[bytes]] = {}
        position = 0
        while (start := position + _HEADER.size) <= len(data):
            word, flags, stream_id = _HEADER.unpack_from(data, position)
            end = start + (word >> 8)
            if end - start > MAX_FRAME_BYTES:
                raise ValueError("the frame is too long")
            if end > len(data):
                break
            if word & 0xFF or flags:
                _flush(runs, output)
                output.append(data[position:end])
            else:
                runs.setdefault(stream_id, []).append(data[start:end])
            position = end
        _flush(runs, output)
        self._partial = data[position:]
        return b"".join(output)


def _flush(runs: dict[int, list[bytes]], output: list[bytes]) -> None:
    for stream_id, parts in runs.items():
        payload = b"".join(parts)
        for start in range(0, len(payload), MAX_FRAME_BYTES):
            part = payload[start : start + MAX_FRAME_BYTES]
            output += (_HEADER.pack(len(part) << 8, 0, stream_id), part)
    runs.clear()
