"""Drift cases: two releases and downstream code in one text file.

`=== old PATH`, `=== new PATH`, `=== both PATH` and `=== plugin PATH` start a file. In a release's file, a
line that starts with `+` is the fork's. `# expect: SEVERITY RULE [text in the message or the fix]` marks a
finding, and there must be no others.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

from vllm_fork.drift.folders import read_folders
from vllm_fork.drift.scanner import scan_files, scan_fork
from vllm_fork.git.objects import FILE, Entry

TAGS = {"old_tag": "v1.0", "new_tag": "v2.0"}
_EXPECT = re.compile(r"# expect: (error|warning) ([\w-]+) ?(.*)")


def tree_of(store, files):
    blobs = {path: Entry(FILE, store.write("blob", text.encode())) for path, text in files.items()}
    return store.empty_tree().edited(blobs)


def stock(files):
    return {path: re.sub(r"(?m)^\+.*\n", "", text) for path, text in files.items()}


def forked(files):
    return {path: re.sub(r"(?m)^\+", "", text) for path, text in files.items()}


def write_files(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def expected_in(files):
    lines = ((path, *pair) for path, text in files.items() for pair in enumerate(text.split("\n"), 1))
    marks = ((path, number, _EXPECT.search(line)) for path, number, line in lines)
    return {(path, number, mark[1], mark[2]): mark[3] for path, number, mark in marks if mark}


def places(findings):
    return sorted((finding.path, finding.line, finding.severity, finding.rule) for finding in findings)


@dataclass
class Case:
    old: dict = field(default_factory=lambda: {"vllm/__init__.py": ""})
    new: dict = field(default_factory=lambda: {"vllm/__init__.py": ""})
    plugin: dict = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path):
        case, parts = cls(), re.split(r"(?m)^=== (\w+) (\S+)\n", path.read_text())
        for side, name, text in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
            for each in ("old", "new") if side == "both" else (side,):
                getattr(case, each)[name] = text
        return case

    def scan_plugin(self, store, folder):
        files = read_folders([write_files(folder, self.plugin)])
        return scan_files(tree_of(store, stock(self.old)), tree_of(store, stock(self.new)), files, **TAGS)

    def scan_fork(self, store):
        """The plugin's files count as files that the fork adds."""
        forks = (forked(side) | self.plugin for side in (self.old, self.new))
        return scan_fork(
            *(tree_of(store, files) for files in (stock(self.old), stock(self.new), *forks)), **TAGS
        )
