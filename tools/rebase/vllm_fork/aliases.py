"""Keeps the names of the first release importable from where they were. The tool itself uses none of this.

The interface is the command line, its JSON and its files, and newer modules are internal. But programs were
written against the first release's functions and classes, so those stay: `tests/released/names.txt` lists
them. An import hook serves the two tables below, so that no other file has to remember its past.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any, cast

from vllm_fork import progress

# Wrappers, for names that have no successor with the same signature. Each imports what it needs in its
# body, because this file is loaded on every start.


def _keeper_main(scratch: str, command: list[str]) -> int:
    from vllm_fork.system.keeper import keep
    from vllm_fork.system.process import shell_status

    return shell_status(keep(scratch, command))


def _canonical(name: str) -> str:
    from packaging.utils import canonicalize_name

    return canonicalize_name(name)


def _test_row_cells(self: Any) -> list[str]:
    from vllm_fork.cli.test import _cells

    return _cells(self)


def _is_standalone(fork: Any) -> bool:
    return not fork.layout.has_patches


class _ProgressOnStderr:
    """The first release's functions wrote their progress there, also when a program called them."""

    def __getattr__(self, name: str) -> Any:
        from vllm_fork.cli.terminal import Terminal

        return getattr(Terminal(), name)


class _Response:
    def __init__(self, url: str, body: Any, headers: Any, resumed: bool = False) -> None:
        self.url = url
        self.body = body
        self.headers = headers
        self.resumed = resumed

    @property
    def length(self) -> int | None:
        text = self.headers.get("content-length", "")
        return int(text) if text.isdecimal() else None

    def chunks(self) -> Any:
        from vllm_fork.packages.network import Unreachable

        received = 0
        while chunk := self.body.read(1 << 18):
            received += len(chunk)
            yield chunk
        if received < (self.length or 0):
            raise Unreachable(self.url, "the download was cut", transient=True)


def _dictionary(scope: Any, node: Any) -> tuple[Any, bool]:
    from vllm_fork.drift.model.entries import entries_of

    entries = entries_of(scope, node)
    return entries.certain, entries.complete


def _remembered(releases: Any, files: Any, scan: Callable[[], Any]) -> Any:
    return scan()


def _closest(name: str, options: Any) -> str | None:
    import difflib

    return next(iter(difflib.get_close_matches(name, sorted(options), 1, 0.6)), None)


def _include_scan(self: Any, other: Any) -> None:
    result = self.code_results[""]
    result.findings += other.findings
    result.checked += other.checked
    result.unresolved += other.unresolved


# Modules that were renamed: every name that ALIASES does not list is looked up in the new module.
MOVED: dict[str, str] = {
    "accept.keeper": "system.keeper",
    "borrowing": "git.alternates",
    "files": "system.files",
    "objects": "git.objects",
    "ship.export_folder": "ship.export.folder",
    "ship.export_lint": "ship.export.lint",
    "ship.export_mail": "ship.export.mail",
    "ship.export_needs": "ship.export.selection",
    "ship.publish": "ship.publication",
    "ship.publish_files": "ship.published_files",
    "ship.pull_request": "ship.export.body",
    "upstream.cache": "system.cache",
    "upstream.remotes": "git.remotes",
    "upstream.toml": "system.toml",
    "upstream.config": "packages.config",
    "upstream.index": "packages.index",
    "upstream.network": "packages.network",
    "upstream.platforms": "packages.platforms",
    "upstream.settings": "packages.settings",
    "upstream.toolbox": "packages.toolbox",
    "upstream.venvs": "packages.venvs",
    "intake.adopting": "intake.adoption",
    "intake.applying": "intake.applier",
    "intake.importing": "intake.importer",
    "intake.matching": "intake.matcher",
    "ship.compiling": "ship.kernels",
    "ship.serving": "ship.server",
    "drift.forking": "drift.processes",
    "drift.two_cores": "drift.parallel",
    "series.building": "series.commits",
    "series.stored": "series.topics_folder",
    "series.saving": "series.save",
    "series.starting": "series.init",
    "series.takebacks": "series.reverts",
    "series.table": "series.upstream_page",
    "port.culprits": "port.bisect",
    "port.porting": "port.pipeline",
    "port.distrust": "port.risks",
    "port.takebacks": "port.reverts",
    "testing.layout": "testing.worktree",
    "intake.unified": "git.diff",
    "accept.judging": "accept.judgement",
    "accept.measuring": "accept.measurement",
    "accept.checks.comparing": "accept.checks.comparison",
    "accept.matrix.explaining": "accept.matrix.explanations",
    "accept.matrix.measuring": "accept.matrix.measurement",
    "merge.placing": "merge.placement",
    "merge.inserting": "merge.insertion",
}

# Names that left their module: "module:name" gives the new place, and a wrapper stands in for itself.
# "Class.method" puts a dropped method back, and is listed under the module that holds the class today.
ALIASES: dict[str, dict[str, str | Callable[..., Any] | property]] = {
    "series.diff": {"unquote_path": "git.diff:unquote_path"},
    "series.fork": {
        "Fork.standalone": property(_is_standalone),
        "TOOLING_TOPIC": "series.layout:TOOLING_TOPIC",
    },
    "cli.test": {"Row": "port.trial:TopicRuns"},
    "port.trial": {"TopicRuns.cells": _test_row_cells},
    "intake.paths": {"Layout": "intake.paths:PathResolver"},
    "accept.keeper": {"main": _keeper_main},
    "files": {"cache_dir": "system.cache:cache_dir"},
    "git": {name: f"git.repo:{name}" for name in ("GitFailed", "OLDEST_GIT", "Repo", "inherited_locks")},
    "ship.export": {
        "Evidence": "ship.export.topic:ExportEvidence",
        **{name: f"ship.export.topic:{name}" for name in ("DoesNotFit", "Export", "prepare", "workbench")},
    },
    "ship.backend": {"Backend.lay_out": "ship.backend:Backend.check_out"},
    "ship.snapshot": {"Snapshot": "ship.snapshot:BuildSnapshot"},
    "ship.wheel": {"Built": "ship.wheel:BuiltWheel"},
    "series.worktree": {"show": "series.worktree:update_worktree"},
    "series.stored": {"Stored": "series.topics_folder:TopicsFolder"},
    "accept.checks.answers": {"Likeness": "accept.checks.answers:AnswerMatch"},
    "accept.checks.comparing": {"Scale": "accept.checks.comparison:MetricScale"},
    "accept.client": {
        "Ask": "accept.client:RequestSpec",
        "Mark": "accept.client:LogMark",
        "Tally": "accept.client:RequestCounts",
    },
    "accept.privacy": {"Censor": "accept.privacy:Redactor"},
    "code.staleness": {"Undone": "code.staleness:UndoneChange"},
    "intake.applying": {"Fit": "intake.applier:MatchQuality", "Misfit": "intake.applier:DoesNotApply"},
    "intake.bases": {"Ground": "intake.bases:ImportContext"},
    "intake.importing": {"Arrival": "intake.pending:PendingTopic"},
    "intake.mail": {"Letter": "intake.mail:MailPatch"},
    "intake.matching": {"Text": "intake.matcher:SearchableFile"},
    "merge.absorbed": {"Comparison": "merge.absorbed:ScopeComparison"},
    "port.routes": {"Leg": "port.routes:PinnedChange"},
    "ship.metadata": {"Description": "ship.metadata:WheelMetadata"},
    "intake.overlays": {"Overlaid": "intake.overlays:OverlayReport"},
    "upstream.cache": {
        "discard": "system.files:discard",
        "link_or_copy": "system.files:link_or_copy",
        "read_seal": "system.cache:_read_seal",
        "seal": "system.cache:_write_seal",
    },
    "ship.compiling": {"cuda_version": "ship.toolchain:cuda_version"},
    "upstream.index": {"canonical": _canonical},
    "upstream.network": {"Response": _Response},
    "upstream.settings": {
        "Location": "packages.settings:IndexLocation",
        "Settings": "packages.settings:IndexSettings",
        "shown": "system.redaction:public_url",
    },
    "upstream.toolbox": {
        "run_uv": "packages.uv:run_uv",
        "uv_environment": "packages.uv:uv_environment",
        "LIBRARIES": "packages.tools:LIBRARIES",
        "PROGRAMS": "packages.tools:PROGRAMS",
    },
    "upstream.versions": {"satisfies": "packages.specifiers:satisfies"},
    "cli.scan_output": {"Scan": "drift.report:ScanReport"},
    "drift.model.arguments": {"dictionary": _dictionary},
    "drift.delta": {"Side": "drift.delta:DeltaSide"},
    "drift.model.scopes": {
        "Module": "drift.model.scopes:ModuleScope",
        "Scope": "drift.model.scopes:CodeScope",
    },
    "drift.own_lines": {"History": "drift.own_lines:LineHistory"},
    "drift.patches": {"Patch": "drift.patches:MonkeyPatch", "Target": "drift.patches:PatchTarget"},
    "drift.syntax.bindings": {"Binding": "drift.syntax.bindings:NameBinding"},
    "drift.syntax.source": {"Source": "drift.syntax.source:SourceFile"},
    "drift.texts": {"Text": "drift.texts:ScriptText"},
    "drift.cache": {"remembered": _remembered},
    "drift.whereabouts": {"closest": _closest},
    "drift.judge": {"Judge.include": _include_scan},
    "testing.runner": {"Report": "testing.runner:PytestReport"},
    "testing.regressions": {"Comparison": "testing.regressions:UpstreamComparison"},
    "testing.layout": {"laid_out": "testing.worktree:checked_out"},
    "accept.checks": {"Step": "accept.checks:CheckStep"},
    "accept.measuring": {"Plan": "accept.measurement:MeasurementPlan"},
    "accept.checks.verdict": {
        "Evidence": "accept.checks.verdict:CheckEvidence",
        "Side": "accept.checks.verdict:ArmResults",
    },
    "accept.profile": {"Settings": "accept.profile:LaunchSettings"},
    "accept.matrix.table": {"Setting": "accept.matrix.table:MatrixSetting"},
    "accept.matrix.driver": {"Release": "accept.matrix.driver:InstalledRelease"},
    "intake.unified": {"Hunk": "git.diff:DiffHunk"},
    "borrowing": {"Borrower": "git.alternates:UnionStore"},
    "series.checkout": {
        "Standing": "series.checkout:SyncState",
        "standing": "series.checkout:sync_state",
        "lay_out": "series.checkout:create_engine",
    },
    "series.takebacks": {
        "TakeBack": "series.reverts:Revert",
        "TakeBacks": "series.reverts:RevertFinder",
        "take_backs_in": "series.reverts:reverts_in",
    },
    "port.takebacks": {"take_backs": "port.reverts:reverts_in_port"},
    "port.culprits": {"name_culprits": "port.bisect:bisect_stops"},
    "port.distrust": {"distrust": "port.risks:risky_merges"},
}


def _resolve(target: str | Callable[..., Any] | property) -> Any:
    if not isinstance(target, str):
        return target
    module, _, path = target.partition(":")
    found = import_module(f"{__package__}.{module}")
    for name in path.split("."):
        found = getattr(found, name)
    return found


def _add_old_names(module: ModuleType) -> None:
    place = module.__name__.removeprefix(f"{__package__}.")
    aliases = ALIASES.get(place, {})

    def look_up(name: str) -> Any:
        if name in aliases:
            return _resolve(aliases[name])
        if place in MOVED and not name.startswith("__"):
            return _resolve(f"{MOVED[place]}:{name}")
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    vars(module)["__getattr__"] = look_up
    for name, target in aliases.items():
        owner, _, method = name.rpartition(".")
        if owner:
            setattr(getattr(module, owner), method, _resolve(target))


class _ExistingModule(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _add_old_names(module)


class _RemovedModule(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        _add_old_names(module)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, place = name.partition(".")
        known = [*MOVED, *ALIASES]
        if package != __package__ or place not in known:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin:
            spec.loader = _ExistingModule(name, spec.origin)
            return spec
        is_package = any(other.startswith(f"{place}.") for other in known)
        return ModuleSpec(name, _RemovedModule(name, __file__), is_package=is_package)


class _LibraryFinder:
    """The first release ran on a bare Python, so a library that the tool misses is installed on import."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        importer = sys._getframe(1)
        while importer.f_back and "importlib._bootstrap" in importer.f_code.co_filename:
            importer = importer.f_back
        if path or not importer.f_globals.get("__name__", "").startswith(f"{__package__}."):
            return None
        from vllm_fork.packages.toolbox import use_libraries

        use_libraries()
        return PathFinder.find_spec(name)


def install() -> None:
    progress.install(cast(progress.Channel, _ProgressOnStderr()))
    sys.meta_path.insert(0, _Finder())
    sys.meta_path.append(_LibraryFinder())  # Last, so it is asked only for what is missing.
