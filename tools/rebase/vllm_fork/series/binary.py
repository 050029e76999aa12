"""Git's binary patches: a whole file or a delta, deflated and in base 85."""

import base64
import string
import zlib
from collections.abc import Iterator

from vllm_fork.git.diff import BadPatch
from vllm_fork.system.files import MAX_FILE_BYTES

_LENGTHS = (string.ascii_uppercase + string.ascii_lowercase).encode()


def apply_binary(kind: bytes, lines: list[bytes], before: bytes) -> bytes:
    try:
        packed = b"".join(base64.b85decode(line[1:].strip())[: _LENGTHS.index(line[0]) + 1] for line in lines)
        data = zlib.decompressobj().decompress(packed, MAX_FILE_BYTES)
        return data if kind == b"literal" else _apply_delta(iter(data), before)
    except (ValueError, zlib.error, StopIteration):
        raise BadPatch("has a damaged binary part") from None


def _apply_delta(delta: Iterator[int], before: bytes) -> bytes:
    for _size in ("before", "after"):
        while next(delta) & 128:
            pass
    after = bytearray()
    for command in delta:
        if command & 128:
            fields = bytes([next(delta) if command >> bit & 1 else 0 for bit in range(7)])
            start = int.from_bytes(fields[:4], "little")
            after += before[start : start + (int.from_bytes(fields[4:], "little") or 0x10000)]
        else:
            after += bytes([next(delta) for _ in range(command)])
        if len(after) > MAX_FILE_BYTES:
            raise ValueError
    return bytes(after)
