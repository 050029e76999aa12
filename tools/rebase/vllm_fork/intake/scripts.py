"""Scripts that patch an installed vLLM by searching its text. They are recognised, and never run."""

import re
from pathlib import Path

from vllm_fork.system.files import decode_text, read_bytes

_SUFFIXES = (".py", ".sh", ".bash", ".pl", "")
_MAX_BYTES = 1 << 20
_EDITS_IN_PLACE = re.compile(r"\b(sed|perl)\s+(-\S+\s+)*(-[a-zA-Z0]*i|--in-place)")
_REPLACES = re.compile(r"\.(replace|subn?|index|find|insert|partition)\(")
_WRITES = re.compile(r"\.write(_text|_bytes|lines)?\(|inplace=True")
_NAMES_SOURCE = re.compile(r"""(site|dist)-packages|\.py["']|\.__file__|getsourcefile""")


def edits_by_anchor(file: Path) -> bool:
    if file.suffix not in _SUFFIXES or not file.is_file() or file.stat().st_size > _MAX_BYTES:
        return False
    text = decode_text(read_bytes(file))
    if _EDITS_IN_PLACE.search(text):
        return True
    return all(pattern.search(text) for pattern in (_REPLACES, _WRITES, _NAMES_SOURCE))


def script_hint(file: Path) -> str:
    return (
        f"To record what {file.name} does, point it at engine/vllm and run it. "
        "Then commit in engine/, and run `port.py save`."
    )
