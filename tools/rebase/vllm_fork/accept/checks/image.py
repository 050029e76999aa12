"""A chat request with an image."""

import base64
import struct
import zlib

from vllm_fork.accept.checks.verdict import PASS, ArmResults, CheckEvidence, Verdict
from vllm_fork.accept.client import Client, chat
from vllm_fork.accept.replies import Json

_SIDE = 64
_QUESTION = "What colour is this image?"


def red_square() -> bytes:
    """As a PNG."""
    header = struct.pack(">IIBBBBB", _SIDE, _SIDE, 8, 2, 0, 0, 0)
    pixels = zlib.compress((b"\0" + b"\xff\0\0" * _SIDE) * _SIDE)
    chunks = (b"IHDR" + header, b"IDAT" + pixels, b"IEND")
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


async def measure(client: Client) -> Json:
    url = f"data:image/png;base64,{base64.b64encode(red_square()).decode()}"
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": _QUESTION}]
    seen = await client.one(
        chat([{"role": "user", "content": parts}], 8, optional="image|multi.?modal|vision|text.only")
    )
    blind = await client.one(chat([{"role": "user", "content": _QUESTION}], 1))
    return {"image_tokens": (seen.prompt_tokens or 0) - (blind.prompt_tokens or 0), "text": seen.text}


def _sees(side: ArmResults) -> bool:
    """A server that drops the image also answers, so the prompt must have grown."""
    boots = side.data("image")
    return bool(boots) and all(boot["image_tokens"] > 1 for boot in boots)


def judge(evidence: CheckEvidence) -> Verdict:
    boot = evidence.b.needed("image")[0]
    if not _sees(evidence.b):
        return evidence.lacking("answered with no sign of the image in its prompt", _sees(evidence.a))
    summary = f"{evidence.b.name} took the image as {boot['image_tokens']} tokens."
    return Verdict(PASS, summary, [f"Asked for the colour of a red square, it said {boot['text']!r}."])
