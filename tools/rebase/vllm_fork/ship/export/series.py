"""The whole series for someone else's build: as mail, as patches for site-packages, or as an overlay.

The last two change an installed package, so they hold only files below vllm/. A fix that goes out in part
may be worse than none, so every other file that a build would use is named in a finding.
"""

import re
import shlex
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Literal

import msgspec

from vllm_fork.errors import BadInput
from vllm_fork.findings import Finding
from vllm_fork.git.objects import EXECUTABLE, FILE, Store, Tree, to_bytes
from vllm_fork.git.repo import Repo
from vllm_fork.progress import first_of, note
from vllm_fork.series.checkout import dropped_topics
from vllm_fork.series.commits import change_of
from vllm_fork.series.fork import Fork
from vllm_fork.series.patch import Patch
from vllm_fork.series.save import canonical
from vllm_fork.series.session import opened
from vllm_fork.series.topic import Series
from vllm_fork.ship.export.folder import digest, require_folder, strays_in, write_folder
from vllm_fork.ship.export.mail import patch_name, plain_mail
from vllm_fork.ship.export.topic import workbench
from vllm_fork.ship.gate import require_fit_to_ship
from vllm_fork.ship.kernel_inputs import changed_cuda_inputs, inputs
from vllm_fork.system.files import encode_json
from vllm_fork.testing.evidence import EvidenceStore, tree_id
from vllm_fork.upstream.versions import tag_of

Form = Literal["mail", "site-packages", "overlay"]
PACKAGE = "vllm"
CHECK = "check.py"
_REQUIREMENTS = re.compile(r"requirements/(common|cuda|rocm|cpu|tpu|xpu)\.txt")
_PACKAGING = ("setup.py", "pyproject.toml")
_BUILD_A_WHEEL = "Build with `port.py wheel`, or export with `--as mail`."
# Importing vLLM would be slow, and would log to standard output.
_PRINT_PACKAGE = 'import importlib.util as u; print(*u.find_spec("vllm").submodule_search_locations)'
# What the commands that apply a form take from its folder, whoever put it there.
_APPLIED: dict[Form, str] = {"mail": "*.patch", "overlay": f"{PACKAGE}/**/*"}


class SeriesExport(msgspec.Struct, frozen=True):
    files: dict[str, bytes]  # By path in the export's folder.
    executables: set[str]
    patches: list[str]  # In order. An overlay has none.
    findings: list[Finding]  # What a build would use, and this form cannot carry.
    left_out: list[str]  # Every changed path that the form lacks, tests and docs included.


class _Obstacle(msgspec.Struct, frozen=True):
    """Why a path cannot go out in some form."""

    rule: str
    severity: Literal["error", "warning"]
    message: str
    fix: str


_COMPILED = _Obstacle(
    "compiled-source", "error", "This is compiled, so the installed kernels lack the change.", _BUILD_A_WHEEL
)
_COMPILED_FOR_CPU = _Obstacle(
    "compiled-source", "warning", "This is compiled into CPU builds, which lack the change.", _BUILD_A_WHEEL
)
_REQUIREMENT = _Obstacle(
    "requirements", "warning", "Changed requirements are not installed.", "Install them in your build."
)
_PACKAGING_FILE = _Obstacle("packaging", "warning", "Only a build reads this file.", _BUILD_A_WHEEL)
_LINK = _Obstacle("link", "error", "An installed package holds no links.", "Replace it with the file itself.")
_BINARY = _Obstacle("binary-file", "error", "`patch` cannot write a binary file.", "Use `--as overlay`.")
_DELETED = _Obstacle("deleted-file", "error", "An overlay cannot delete a file.", "Use `--as site-packages`.")


def _in_package(path: str) -> bool:
    return path.startswith(f"{PACKAGE}/")


def _changed_paths(before: Tree, after: Tree) -> list[str]:
    return [path for path, _, _ in before.changes_to(after)]


def _build_obstacles(stock: Tree, fork: Tree) -> Iterator[tuple[str, _Obstacle]]:
    outside = [path for path in _changed_paths(stock, fork) if not _in_package(path)]
    cuda_inputs = changed_cuda_inputs(stock, fork)
    cpu_inputs = inputs(stock, "cpu") | inputs(fork, "cpu")
    for path in outside:
        if path in cuda_inputs:
            yield path, _COMPILED
        elif path in cpu_inputs:
            yield path, _COMPILED_FOR_CPU
        elif _REQUIREMENTS.fullmatch(path):
            yield path, _REQUIREMENT
        elif path in _PACKAGING:
            yield path, _PACKAGING_FILE


def _package_obstacles(before: Tree, after: Tree, form: Form) -> Iterator[tuple[str, _Obstacle]]:
    for path, old, new in before.changes_to(after):
        if not _in_package(path):
            continue
        entries = [entry for entry in (old, new) if entry]
        if any(entry.mode not in (FILE, EXECUTABLE) for entry in entries):
            yield path, _LINK
        elif form == "overlay" and new is None:
            yield path, _DELETED
        elif form == "site-packages" and any(b"\0" in before.store.read(entry.oid) for entry in entries):
            yield path, _BINARY


def _obstacles(store: Store, series: Series, form: Form) -> dict[str, _Obstacle]:
    stock = store.tree_of(series.base)
    fork = store.tree_of(series.head)
    obstacles = dict(_build_obstacles(stock, fork))
    if form == "overlay":
        obstacles.update(_package_obstacles(stock, fork, form))
        return obstacles
    for topic in series.topics:
        change = change_of(store, topic)
        obstacles.update(_package_obstacles(change.before, change.after, form))
    return obstacles


def _findings(store: Store, series: Series, obstacles: dict[str, _Obstacle]) -> Iterator[Finding]:
    for topic in series.topics:
        change = change_of(store, topic)
        for path in _changed_paths(change.before, change.after):
            if why := obstacles.get(path):
                yield Finding(why.rule, why.severity, path, 1, "", why.message, fix=why.fix, topic=topic.name)


def _carried(stock: Tree, tree: Tree, obstacles: dict[str, _Obstacle]) -> Tree:
    """Stock, with those of the tree's changes that can be made to an installed package."""
    changes = stock.changes_to(tree)
    return stock.edited(
        {path: new for path, _, new in changes if _in_package(path) and path not in obstacles}
    )


def _with_quoted_names(diff: bytes) -> bytes:
    """Git leaves a name with spaces unquoted, and `patch` cannot split such a header.

    That matters where the header alone names the file: for an empty one, or a change of mode.
    """
    return re.sub(rb"(?m)^diff --git a/(.* .*) b/\1$", rb'diff --git "a/\1" "b/\1"', diff)


def _package_patches(store: Store, series: Series, obstacles: dict[str, _Obstacle]) -> dict[str, bytes]:
    stock = store.tree_of(series.base)
    patches: dict[str, bytes] = {}
    before = stock.below(PACKAGE)
    for topic in series.topics:
        after = _carried(stock, store.tree_of(topic.commit), obstacles).below(PACKAGE)
        if after == before:
            continue
        store.flush()
        diff = store.repo.run("diff-tree", "--patch", "--text", "--no-renames", before.oid, after.oid)
        diff = _with_quoted_names(diff)
        # Without the message's body, where `patch` would apply a quoted diff too.
        patch = Patch(topic.author, f"{topic.subject}\n\nTopic: {topic.name}\n", diff)
        patches[patch_name(len(patches) + 1, topic)] = patch.render()
        before = after
    return patches


def _mails(store: Store, series: Series) -> dict[str, bytes]:
    topics = [topic for topic in series.topics if store.tree_of(topic.parent) != store.tree_of(topic.commit)]
    mails = {}
    for number, topic in enumerate(topics, 1):
        mails[patch_name(number, topic)] = plain_mail(store, topic, number, len(topics))
    return mails


def _digest_in(tree: Tree, path: str) -> str | None:
    data = tree.read(path)
    if data is None:
        return None
    return digest(data)


def _check_files(series: Series, stock: Tree, result: Tree) -> dict[str, bytes]:
    digests = {}
    for path, old, new in stock.changes_to(result):
        if all(entry.mode in (FILE, EXECUTABLE) for entry in (old, new) if entry):
            digests[path] = {"stock": _digest_in(stock, path), "fork": _digest_in(result, path)}
    # A pin that is a commit has no version to compare, and its files alone tell.
    tag = tag_of(series.pin.tag) or ""
    release = tag.removeprefix("v").partition("+")[0]
    expected = {"format": 1, "pin": series.pin.tag, "release": release or None, "files": digests}
    script = resources.files("vllm_fork.ship.export").joinpath("release_check.py").read_bytes()
    return {CHECK: script, "check.json": encode_json(expected)}


def read_series(fork: Fork, form: Form, allow_unproven: bool) -> Series:
    """The committed topics. The forms that go straight into production pass the gate, as a wheel does."""
    with opened(fork) as engine:
        if engine.git_operation():
            engine.require_branch()
        series = canonical(engine, engine.series())
        engine.store.flush()
        edited, untracked = engine.changed_files()
        if uncommitted := [*edited, *filter(_in_package, untracked)]:
            note(f"warning: Uncommitted changes are not exported: {first_of(uncommitted)}.")
        if missing := dropped_topics(engine, series):
            note(f"warning: {engine.label} lacks {', '.join(missing)} of topics/, and so will the export.")
        if form != "mail":
            tree = tree_id(engine, engine.store.tree_of(series.head))
            evidence = EvidenceStore(engine, series.pin.tag).assess(tree, series.topics)
            require_fit_to_ship(fork, evidence, allow_unproven)
        return series


def export_series(store: Store, series: Series, form: Form) -> SeriesExport:
    """`store` must hold the series."""
    stock = store.tree_of(series.base)
    fork = store.tree_of(series.head)
    obstacles: dict[str, _Obstacle] = {}
    result = fork
    if form != "mail":
        obstacles = _obstacles(store, series, form)
        result = _carried(stock, fork, obstacles)

    files = _check_files(series, stock, result)
    executables = set()
    patches: dict[str, bytes] = {}
    if form == "overlay":
        for path, _, entry in stock.changes_to(result):
            assert entry
            files[path] = store.read(entry.oid)
            if entry.mode == EXECUTABLE:
                executables.add(path)
    elif form == "site-packages":
        patches = _package_patches(store, series, obstacles)
    else:
        patches = _mails(store, series)
    if form != "overlay":
        files |= patches
        files["series"] = to_bytes("".join(f"{name}\n" for name in patches))

    findings = list(_findings(store, series, obstacles))
    return SeriesExport(files, executables, list(patches), findings, _changed_paths(result, fork))


def _require_outside_fork(fork: Fork, folder: Path) -> None:
    """An export has a `series` file and a vllm/ of its own, which would mix with the fork's."""
    managed = [fork.home / "topics", fork.home / "ports", fork.engine_path / PACKAGE]
    if fork.layout.has_patches:
        managed.append(fork.engine_path)
    is_top = folder in (fork.root.resolve(), fork.home.resolve())
    if is_top or any(folder.is_relative_to(each.resolve()) for each in managed):
        raise BadInput(f"{folder} holds the fork's own files.", "Name a new folder with -o DIR.")


def _require_no_strays(folder: Path, form: Form, export: SeriesExport) -> None:
    if form in _APPLIED and (strays := strays_in(folder, _APPLIED[form], export.files)):
        raise BadInput(
            f"{folder} also holds {first_of(strays)}, which would be applied along with the series.",
            "Move that away, or name a new folder with -o DIR.",
        )


def write_series(
    fork: Fork, form: Form, folder: Path, force: bool, allow_unproven: bool
) -> tuple[Series, SeriesExport]:
    require_folder(folder)
    _require_outside_fork(fork, folder)
    series = read_series(fork, form, allow_unproven)
    with workbench(Repo(fork.engine_path)) as store:
        export = export_series(store, series, form)
    _require_no_strays(folder, form, export)
    write_folder(folder, export.files, force, export.executables)
    return series, export


def commands_to_apply(form: Form, folder: Path) -> list[str]:
    """Shell lines. Each must run only if the one before it succeeded."""
    quoted = shlex.quote(str(folder))
    check = f"python3 {quoted}/{CHECK}"
    if form == "mail":
        return [f"{check} .", f"git am {quoted}/*.patch"]
    if form == "overlay":
        apply = f'cp -R {quoted}/vllm/. "$VLLM"'
    else:
        apply = f'(for p in $(cat {quoted}/series); do patch -p1 -F0 -d "$VLLM" < {quoted}/$p || exit; done)'
    return [check, f"VLLM=$(python3 -c '{_PRINT_PACKAGE}')", apply, f"{check} --applied"]
