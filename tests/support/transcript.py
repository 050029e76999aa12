"""A terminal session as text, compared with the one on record.

To record a change that you meant, run `VLLM_FORK_RECORD=1 pytest tests/transcripts`, and review the diff.
"""

import os
import re
import shlex

from support.workspace import call

# The rest of stderr is progress, which depends on the cache and the clock.
_KEPT_FROM_STDERR = ("error:", "hint:", "warning:")
_ID = re.compile(r"(?<![0-9a-f])(?:[0-9a-f]{64}|[0-9a-f]{40}|[0-9a-f]{12})(?![0-9a-f])")


class Transcript:
    """Ids are numbered as they appear, so the record still shows which are the same."""

    def __init__(self, folders):
        self.folders = folders
        self.parts = []

    def __call__(self, command):
        """Runs a command in the working directory."""
        result = call(*shlex.split(command))
        kept = [line for line in result.err.splitlines(keepends=True) if line.startswith(_KEPT_FROM_STDERR)]
        stderr = "".join(f"(stderr) {line}" for line in kept)
        self.parts.append(f"$ vllm-fork {command}\n{result.out}{stderr}(exit {result.code})\n")
        return result

    def both(self, command):
        """The screen and then the JSON, for a command that can be repeated."""
        self(command)
        self(f"{command} --json")

    def remark(self, text):
        self.parts.append(f"# {text}\n")

    def file(self, path):
        self.parts.append(f"$ cat {path}\n{path.read_text()}")

    def text(self):
        text = "\n".join(self.parts)
        for folder, name in self.folders.items():
            text = text.replace(str(folder), name)
        numbers = {}
        return _ID.sub(lambda found: f"<id{numbers.setdefault(found[0][:12], len(numbers) + 1)}>", text)

    def compare_with(self, file):
        if os.environ.get("VLLM_FORK_RECORD") == "1":
            file.write_text(self.text())
        assert self.text() == file.read_text(), __doc__
