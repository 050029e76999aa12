"""The user's deployment files: what a move breaks in them, and which changes touch them."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from vllm_fork.changes.inventory import inventory
from vllm_fork.changes.records import ReleaseChange
from vllm_fork.drift.commands import Use, uses_in
from vllm_fork.drift.delta import Delta
from vllm_fork.drift.folders import File, read_folders
from vllm_fork.drift.judge import is_ignored
from vllm_fork.drift.model.world import World
from vllm_fork.drift.move import Move
from vllm_fork.drift.scanner import scan_files
from vllm_fork.drift.texts import ScriptText
from vllm_fork.errors import BadInput
from vllm_fork.findings import Finding
from vllm_fork.git.objects import Tree

# In a folder, beside the files that a scan reads: dashboards and alert rules name metrics.
_MONITORING_SUFFIXES = (".json", ".rules")
_MAX_PLACES = 20


def _matches(root: Path, pattern: str) -> list[Path]:
    if (root / pattern).exists():  # A real name may hold brackets.
        return [root / pattern]
    matches = sorted(glob.glob(pattern, root_dir=root, recursive=True))
    if not matches:
        hint = f"Paths start from {root}. A fork lists them in fork.toml, under [deployment]."
        raise BadInput(f"No deployment file matches {pattern!r}.", hint)
    return [root / match for match in matches]


def _read_entry(root: Path, pattern: str) -> list[File]:
    paths = _matches(root, pattern)
    for folder in [path for path in paths if path.is_dir()]:
        paths += [
            file for file in folder.rglob("*") if file.suffix in _MONITORING_SUFFIXES and file.is_file()
        ]
    files = read_folders(paths)
    if not files:
        hint = "Name the files themselves, or a glob. docs/changes.md says which are read in a folder."
        raise BadInput(f"There is no deployment file to read in {pattern!r}.", hint)
    return files


def read_deployment(root: Path, patterns: Sequence[str]) -> list[File]:
    """Each file is named by its path from `root`."""
    files = {file.location: file for pattern in patterns for file in _read_entry(root, pattern)}
    return sorted(file._replace(path=os.path.relpath(file.location, root)) for file in files.values())


def _flag_names(use: Use) -> set[str]:
    flags = {use.flag, use.flag.replace("--no-", "--", 1)}
    return {".".join([flag, *use.keys]) for flag in flags}


def _pattern(change: ReleaseChange) -> str:
    """How a file names what is not a flag."""
    name = re.escape(change.name)
    if change.kind == "metric":
        return rf"{re.escape(change.name.removesuffix('_total'))}(_total|_bucket|_sum|_count)?(?!\w)"
    if change.kind == "route":
        any_parameter = re.sub(r"\\\{\w+\\\}", r"[^/ ]+", name)
        return rf"(?<!/v\d){any_parameter}(?![\w/-])"
    if change.kind == "field":
        return rf"""["']{re.escape(change.name.rpartition(".")[2])}\\?["']\s*:"""
    if change.kind == "dependency":
        return rf"(?i)(?<![\w.-]){name.replace(re.escape('-'), '[-_.]')}(\[[\w,-]+\])? *[=<>~!]="
    if change.kind == "protocol":  # NIXL_CONNECTOR_VERSION is that of "NixlConnector".
        words = change.name.strip("_").split("_")[:-1]
        return rf"(?i){words[0]}\w*{words[-1]}" if len(words) > 1 else name
    return rf"(?<!\w){name}(?!\w)"


class _DeploymentFile:
    def __init__(self, text: ScriptText, aliases: dict[str, str]) -> None:
        self.text = text
        self.uses: dict[str, list[Use]] = defaultdict(list)
        for use in uses_in(text):
            long_form = use._replace(flag=aliases.get(use.flag, use.flag))
            for name in _flag_names(use) | _flag_names(long_form):
                self.uses[name].append(use)
            if use.keys:
                self.uses[long_form.flag].append(use)

    def lines(self, change: ReleaseChange) -> Iterator[int]:
        if change.kind in ("flag", "config-key"):
            yield from (use.line for use in self._uses(change))
        elif change.kind == "parser":
            uses = [use for flag in change.where for use in self.uses[flag]]
            yield from (use.line for use in uses if use.value == change.name)
        elif self._matters_where_named(change):
            yield from (line for line, _ in self.text.find(_pattern(change)))

    def _matters_where_named(self, change: ReleaseChange) -> bool:
        if change.change == "choices":
            return self._names_a_lost_choice(change)
        if change.kind == "field":  # The name alone could be any JSON's key.
            return change.change != "default" and any(route in self.text.text for route in change.where)
        return change.change != "default"  # A file that sets a value does not get the default.

    def _names_a_lost_choice(self, change: ReleaseChange) -> bool:
        words = (rf"(?i)(?<![\w-]){re.escape(choice)}(?![\w-])" for choice in change.lost_choices)
        return any(re.search(word, self.text.text) for word in words)

    def _uses(self, change: ReleaseChange) -> list[Use]:
        uses = self.uses[change.name]
        if change.change == "choices":
            # A value that is not a plain word may come from a variable elsewhere in the file.
            unknown = [use for use in uses if use.value is None and self._names_a_lost_choice(change)]
            return unknown + [use for use in uses if use.value in change.lost_choices]
        if change.change != "default":
            return uses
        # A file that gives a config but not this key gets the key's default.
        config = change.name.rpartition(".")[0]
        return [] if uses else self.uses[config][:1]


def _mark_touches(changes: list[ReleaseChange], readers: Sequence[_DeploymentFile]) -> None:
    for change in changes:
        places = (f"{reader.text.path}:{line}" for reader in readers for line in reader.lines(change))
        change.touches = list(dict.fromkeys(places))[:_MAX_PLACES]
    changes.sort(key=lambda change: not change.touches)


def _removed_parsers(changes: list[ReleaseChange]) -> Iterator[Finding]:
    """The server refuses to start with one, and the scan does not know the parsers' names."""
    for change in changes:
        if (change.kind, change.change) != ("parser", "removed"):
            continue
        for place in change.touches:
            path, _, line = place.rpartition(":")
            message = f"vLLM no longer has the parser {change.name}."
            yield Finding("serve-flag", "error", path, int(line), change.name, message, old=change.name)


def _refused_values(changes: list[ReleaseChange], reader: _DeploymentFile) -> Iterator[Finding]:
    """The scan knows only the choices in a flag's type, and only if it can infer that type."""
    for change in changes:
        if (change.kind, change.change) != ("flag", "choices"):
            continue
        for use in reader.uses[change.name]:
            if use.keys or use.value not in change.lost_choices:
                continue
            if is_ignored(reader.text.written.split("\n"), use.line, use.line, "serve-flag"):
                continue
            message = f"{change.name} no longer takes {use.value}."
            old = " | ".join(change.old)
            new = " | ".join(change.new)
            yield Finding("serve-flag", "error", reader.text.path, use.line, change.name, message, old, new)


def check_deployment(
    changes: list[ReleaseChange], trees: tuple[Tree, Tree], tags: tuple[str, str], files: Sequence[File]
) -> list[Finding]:
    """Scans the files, and puts the changes that touch them first."""
    old, new = trees
    move = Move(World(tags[0], old, {}), World(tags[1], new, {}), Delta(old, new))
    aliases = {item.name: item.alias_of for item in inventory(old).values() if item.alias_of}
    readers = [_DeploymentFile(ScriptText(move, file.path, file.text), aliases) for file in files]
    _mark_touches(changes, readers)
    scanned = scan_files(old, new, files, old_tag=tags[0], new_tag=tags[1])
    findings = list(scanned.findings)
    reported = {(each.path, each.line, each.symbol) for each in findings if each.severity == "error"}
    for reader in readers:
        refused = _refused_values(changes, reader)
        findings += [each for each in refused if (each.path, each.line, each.symbol) not in reported]
    return [*findings, *_removed_parsers(changes)]
