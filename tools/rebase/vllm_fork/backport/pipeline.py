"""A backport from end to end: copy, complete, scan, and save as the top topic."""

import ast
import re
from dataclasses import dataclass, field, replace

from vllm_fork.backport.callers import broken_callers
from vllm_fork.backport.copier import Copier
from vllm_fork.backport.editor import body_of, statements_for
from vllm_fork.backport.picks import is_under, picks_from
from vllm_fork.code.changes import ChangeMap, Location, outline_in
from vllm_fork.code.edits import edits_between
from vllm_fork.code.namespace import file_of, files_with_word, module_at
from vllm_fork.code.usage import FUNCTIONS, parse_statement
from vllm_fork.drift.scanner import scan_fork
from vllm_fork.errors import BadInput
from vllm_fork.findings import Finding
from vllm_fork.git.objects import Commit, Tree, to_text
from vllm_fork.intake.importer import current_user
from vllm_fork.merge.carry import carry
from vllm_fork.merge.change import Change
from vllm_fork.merge.result import Conflict
from vllm_fork.port.backports import TRAILER
from vllm_fork.port.history import History
from vllm_fork.port.resolution import Unresolved
from vllm_fork.progress import first_of, note
from vllm_fork.series.commits import commit_topic, stamped
from vllm_fork.series.engine import Engine
from vllm_fork.series.imports import broken_imports
from vllm_fork.series.save import save
from vllm_fork.series.session import require_saved
from vllm_fork.series.topic import Series, Topic, is_name, name_from, unique_names, without_trailers
from vllm_fork.upstream.release import Pin
from vllm_fork.upstream.versions import order_of

_COMMIT = re.compile(r"[0-9a-fA-F]{7,40}|.+[~^]\d*")
_COMPILED_OP = re.compile(r"torch\.ops\._\w*C\w*\.(\w+)")
# Each round brings what the last scan missed. More than this is no longer one change.
_MAX_SCANS = 6


@dataclass(frozen=True)
class BackportRequest:
    source: str
    picks: list[str]
    name: str | None = None
    subject: str | None = None
    link: str | None = None
    tests: list[str] = field(default_factory=list)
    dry_run: bool = False


@dataclass(frozen=True)
class BackportReport:
    topic: Topic
    source: str
    pin: str
    taken: list[Location]
    brought: list[Location]
    differing: list[Location]
    files: list[str]
    findings: list[Finding]


def _where(conflict: Conflict) -> str:
    return str(conflict.source)


def _place_of(tree: Tree, symbol: str) -> Location | None:
    parts = symbol.split(".")
    for size in range(len(parts) - 1, 0, -1):
        if path := file_of(tree, ".".join(parts[:size])):
            return Location(path, ".".join(parts[size:]))
    return None


def _mend(copier: Copier, finding: Finding) -> None:
    """The scan infers types, so it sees needs that no name in the code leads to."""
    place = _place_of(copier.later, finding.symbol)
    module = module_at(copier.later, place.path) if place else None
    if place is None or module is None:
        return
    if finding.rule in ("removed-attribute", "removed-import"):
        copier.need(place)
    if finding.rule not in ("call-signature", "sync-async", "return-shape", "argument-meaning"):
        return
    outer, _, name = place.qualname.rpartition(".")
    statements = statements_for(body_of(module, outer) or [], name)
    members = body_of(module, place.qualname) or []
    if any(isinstance(each, FUNCTIONS) for each in statements):
        copier.renew(place)
    elif statements_for(members, "__init__"):
        copier.renew(Location(place.path, f"{place.qualname}.__init__"))
    else:
        # A dataclass, whose new fields are the keywords that the message names.
        for word in re.findall(r"\w+", finding.message.partition(" takes no ")[2]):
            copier.need(Location(place.path, f"{place.qualname}.{word}"))


def _completed(copier: Copier, pin: str) -> list[Finding]:
    """Scans the copied lines as a move back to the pin, and brings what that misses. Returns what is left."""
    later = copier.later
    release = copier.release
    source = copier.source
    findings: list[Finding] = []
    for scans_left in reversed(range(_MAX_SCANS)):
        scanned = copier.tree
        findings = scan_fork(later, release, None, scanned, old_tag=source, new_tag=pin).findings
        for finding in findings:
            if scans_left and finding.severity == "error":
                _mend(copier, finding)
        copier.settle()
        if copier.tree == scanned:
            break
    return [
        replace(each, message=f"Going from {source} back to {pin}: {each.message}", fix=None)
        for each in findings
    ]


def _missing_kernels(release: Tree, tree: Tree) -> list[Finding]:
    findings = []
    for path, _, _ in release.changes_to(tree):
        if not path.endswith(".py"):
            continue
        text = to_text(tree.read(path) or b"")
        known = set(_COMPILED_OP.findall(to_text(release.read(path) or b"")))
        for use in _COMPILED_OP.finditer(text):
            if use[1] not in known and not files_with_word(tree, use[1], "csrc"):
                known.add(use[1])
                line = text.count("\n", 0, use.start()) + 1
                message = f"The pin's kernels have no {use[1]}."
                fix = "Backport its files in csrc/ too, and compile the kernels."
                findings.append(Finding("missing-kernel", "error", path, line, use[0], message, fix=fix))
    return findings


class _Backport:
    def __init__(self, engine: Engine, request: BackportRequest) -> None:
        self.engine = engine
        self.request = request
        self.series = engine.series()
        self.release = engine.store.tree_of(self.series.base)
        self.pin = engine.fork.source.resolve(request.source)
        self.commit = engine.fetch(self.pin)
        self.later = engine.store.tree_of(self.commit)
        self.picks = picks_from(request.picks, self.later, self.release, self.pin.tag)
        names_a_commit = self.pin.commit and _COMMIT.fullmatch(request.source)
        self.is_commit = bool(names_a_commit) and not any(pick.qualname for pick in self.picks)

    def _require_later(self) -> None:
        series = self.series
        tag = self.pin.tag
        if not self.picks and not self.is_commit:
            hint = "Name each PATH or PATH::SYMBOL. With a git upstream, a commit's id alone will do."
            raise BadInput(f"What should be taken from {tag}?", hint)
        if order_of(tag) and order_of(series.pin.tag) and not self.is_commit:
            is_later = History(self.engine, series).is_older(series.pin, self.pin)
        else:
            is_later = (
                self.engine.repo.call("merge-base", "--is-ancestor", self.commit, series.base).returncode != 0
            )
        if not is_later:
            raise BadInput(
                f"{tag} is not later than the pin, {series.pin.tag}.", "Name a later release or commit."
            )

    def _copy_picks(self) -> Copier:
        copier = Copier(self.release, self.later, self.pin.tag, self.release)
        changed = [path for path, _, _ in self.release.changes_to(self.later)]
        for pick in self.picks:
            if pick.qualname:
                copier.take_symbol(pick)
                continue
            if self.release.get(pick.path) and not self.later.get(pick.path):
                home = ChangeMap(self.release, self.later).file_home(pick.path)
                hint = f"There it is {home}." if home else "To delete a file, commit that in engine/."
                raise BadInput(f"{self.pin.tag} no longer has {pick.path}.", hint)
            for path in changed:
                if is_under(path, pick.path):
                    copier.take_file(path)
        copier.settle()
        return copier

    def _copy_commit(self) -> Copier:
        """Helpers from earlier commits come first, or the merge would stop at their names."""
        store = self.engine.store
        parents = store.commit(self.commit).parents
        if not parents:
            raise BadInput(
                f"The commit {self.pin.tag} has no parent.", "Name the files to take, as PATH::SYMBOL."
            )
        parent = store.tree_of(self.engine.fetch(Pin(parents[0][:12], commit=parents[0])))
        files = {
            path: entry
            for path, _, entry in parent.changes_to(self.later)
            if not self.picks or any(is_under(path, pick.path) for pick in self.picks)
        }
        helpers = Copier(self.release, parent, self.pin.tag, self.release)
        for path in files:
            if module_at(parent, path) and self.release.get(path):
                for owner, statement in _new_statements(parent, self.later, path):
                    helpers.follow(path, path, owner, [statement])
        helpers.settle()
        merge = carry(Change(parent, parent.edited(files)), helpers.tree, ChangeMap(parent, helpers.tree))
        if merge.conflicts:
            raise Unresolved(
                f"The commit {self.pin.tag} does not fit {self.series.pin.tag}, "
                f"in {first_of(list(dict.fromkeys(map(_where, merge.conflicts))))}.",
                "Nothing was changed. Backport the commits that it builds on first, "
                "name only the PATHs that fit, or take whole functions with PATH::SYMBOL.",
            )
        copier = Copier(self.release, self.later, self.pin.tag, merge.tree)
        copier.taken = [Location(path, "") for path in files]
        copier.brought = helpers.brought
        for path in files:
            if module_at(self.later, path) and merge.tree.get(path):
                for owner, statement in _new_statements(parent, self.later, path):
                    copier.follow(path, path, owner, [statement])
        copier.settle()
        return copier

    def _subject_and_prose(self, copier: Copier) -> tuple[str, str]:
        if self.is_commit:
            message = without_trailers(self.engine.store.commit(self.commit).message, [])
            subject, _, prose = message.partition("\n")
            return subject, prose.strip()
        names = [pick.qualname or pick.path for pick in self.picks]
        taken = "\n".join(f"  {place}" for place in copier.taken)
        return f"Backport {first_of(names)} from {self.pin.tag}", f"As in {self.pin.tag}:\n{taken}"

    def _topic(self, copier: Copier, files: list[str]) -> Topic:
        request = self.request
        subject, prose = self._subject_and_prose(copier)
        subject = " ".join((request.subject or subject).split())
        paragraphs = [subject, prose]
        if copier.brought:
            paragraphs.append("With what that needs:\n" + "\n".join(f"  {place}" for place in copier.brought))
        is_release = order_of(self.pin.tag) and not self.is_commit
        source = self.pin.tag if is_release else self.commit
        tests = request.tests or [path for path in files if re.fullmatch(r"tests/(.*/)?test_\w+\.py", path)]
        trailers = [
            f"Topic: {self._name(subject)}",
            f"Upstream-Status: Backport [{' '.join((request.link or source).split())}]",
            *(f"Test: {' '.join(test.split())}" for test in tests or ["none [a backport]"]),
            f"{TRAILER}: {source}",
        ]
        if order_of(self.series.pin.tag):
            trailers.append(f"Since: {self.series.pin.tag}")
        message = "\n\n".join([*filter(None, paragraphs), "\n".join(trailers)]) + "\n"
        name = unique_names([*(topic.message for topic in self.series.topics), message])[-1]
        return stamped(Topic(name, self._author(), message), self.series.pin.tag)

    def _name(self, subject: str) -> str:
        if self.request.name:
            return self.request.name
        if self.is_commit or self.request.subject:
            return name_from(re.sub(r"\(#\d+\)$", "", subject))
        first = self.picks[0]
        return name_from(f"backport {first.qualname or first.path.rpartition('/')[2].partition('.')[0]}")

    def _author(self) -> str:
        if self.is_commit:
            return self.engine.store.commit(self.commit).author
        return current_user(self.engine)

    def _on_the_fork(self, tree: Tree, topic: Topic) -> Tree:
        merge = carry(Change(self.release, tree), self.engine.store.tree_of(self.series.head))
        if not merge.conflicts:
            return merge.tree
        where = first_of(list(dict.fromkeys(map(_where, merge.conflicts))))
        commit = self.engine.store.write_commit(
            Commit(tree.oid, (self.series.base,), topic.author, topic.message)
        )
        self.engine.store.flush()
        ref = f"refs/vllm-fork/backport/{topic.name}"
        self.engine.repo.run("update-ref", ref, commit)
        raise Unresolved(
            f"The backport conflicts with the fork's own changes to {where}.",
            f"Nothing was saved. Run `git cherry-pick {ref}` in {self.engine.label}, "
            "resolve it, and run `port.py save`.",
        )

    def run(self) -> BackportReport:
        engine = self.engine
        series = self.series
        self._require_later()
        copier = self._copy_commit() if self.is_commit else self._copy_picks()
        if copier.tree == self.release:
            raise BadInput(
                f"That is the same in {series.pin.tag} as in {self.pin.tag}.", "There is nothing to take."
            )
        note(f"Scanning the backport for what {series.pin.tag} lacks.")
        findings = _completed(copier, series.pin.tag)
        topic = self._topic(copier, [path for path, _, new in self.release.changes_to(copier.tree) if new])
        head = engine.store.tree_of(series.head)
        tree = self._on_the_fork(copier.tree, topic)
        if tree == head:
            raise BadInput("The fork has all of that already.", "There is nothing to take.")
        findings += [*broken_imports(head, tree), *broken_callers(head, tree), *_missing_kernels(head, tree)]
        topic = commit_topic(engine.store, topic, tree, series.head)
        if not self.request.dry_run:
            save(engine, Series(series.pin, series.base, (*series.topics, topic)), "backport")
        return BackportReport(
            topic,
            self.pin.tag,
            series.pin.tag,
            copier.taken,
            list(dict.fromkeys(copier.brought)),
            copier.still_differing(),
            [path for path, _, _ in head.changes_to(tree)],
            [replace(each, topic=topic.name) for each in findings],
        )


def _new_statements(before: Tree, after: Tree, path: str) -> list[tuple[str, ast.stmt]]:
    """The statements on new lines, without their bodies, each with the class that it is in."""
    old = outline_in(before, path)
    new = outline_in(after, path)
    if new is None:
        return []
    found = []
    for edit in edits_between(old.lines if old else [], new.lines):
        for statement in new.statements_touching(edit.new_start, edit.new_end):
            scope = new.scope_at(statement.start)
            while scope.parent and scope.kind != "class":
                scope = scope.parent
            if parsed := parse_statement(new, statement):
                found += [(scope.qualname, each) for each in parsed.body]
    return found


def backport(engine: Engine, request: BackportRequest) -> BackportReport:
    if request.name is not None and not is_name(request.name):
        raise BadInput(
            f"{request.name!r} is not a valid topic name.", f"Try --name {name_from(request.name)}."
        )
    if not request.dry_run:
        engine.require_branch()
        require_saved(engine)
    if request.name in [topic.name for topic in engine.series().topics]:
        raise BadInput(f"There is a topic named {request.name} already.", "Give another --name.")
    return _Backport(engine, request).run()
