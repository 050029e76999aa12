"""A port from end to end: replay each topic, scan, test, record, switch."""

import functools
from dataclasses import dataclass

from vllm_fork.changes.report import upgrade_report
from vllm_fork.errors import BadInput, CannotRun
from vllm_fork.git.objects import Tree
from vllm_fork.port.dependencies import dependency_changes
from vllm_fork.port.forecast import Forecast, look_past_stop
from vllm_fork.port.history import History
from vllm_fork.port.ledger import Cut, Snapshot
from vllm_fork.port.record import deployment_differs, has_record, keep_edited_page, previous_pin, record_files
from vllm_fork.port.replay import Plan, replay
from vllm_fork.port.report import Report
from vllm_fork.port.review.current_port import add_review, reviewer_for
from vllm_fork.port.risks import risky_merges
from vllm_fork.port.steps import Request
from vllm_fork.port.stop import Origin, Stop, set_aside, stop_at, take_resolution
from vllm_fork.port.undo import make_undoable
from vllm_fork.progress import note
from vllm_fork.series.checkout import release_ref, sync_state
from vllm_fork.series.commits import patches_of
from vllm_fork.series.engine import Engine
from vllm_fork.series.lint import mistyped_since
from vllm_fork.series.patch import Patch
from vllm_fork.series.save import differing_files, switch_to
from vllm_fork.series.session import require_saved
from vllm_fork.series.topic import require_known
from vllm_fork.testing.evidence import EvidenceStore, TopicResult, tree_id
from vllm_fork.upstream.release import Pin


@dataclass
class _Port:
    engine: Engine
    origin: Origin
    target: Pin
    request: Request
    stop: Stop | None = None  # The one that this run goes on from.
    on_disk: Tree | None = None  # What is on disk at that stop.

    def __post_init__(self) -> None:
        self.history = History(self.engine, self.engine.series(self.origin.pin, self.origin.head))
        self.forecast: Forecast | None = None
        self.scan_errors: dict[str, list[str]] = {}  # By the release that the scan started from.
        self.results: list[TopicResult] = []

    def run(self, dry_run: bool) -> Report:
        request = self.request
        history = self.history
        require_known(request.keep + request.edit, list(history.present.cuts))
        if self.stop is None:
            self._require_sound_since()
        if request.test and request.on_stock is None:
            from vllm_fork.port.evidence import run_on_stock

            request.on_stock = run_on_stock(history, self.target, request.keep)
        plan = self._replay()
        if plan.stop:
            self.forecast = look_past_stop(history, plan)
        if self.target.commit:
            from vllm_fork.port.bisect import bisect_stops

            bisect_stops(history, plan)
        report = Report(self.origin.pin, plan, plan.series.head, findings=risky_merges(history, plan))
        self.engine.store.flush()
        if plan.stop and not dry_run:
            stop_at(self.engine, self.origin, plan, request, self.on_disk)
            report.state = "stopped"
            return report
        self._examine(report)
        if not dry_run:
            self._finish(report)
        return report

    def _replay(self) -> Plan:
        """Each topic is reviewed as soon as it is carried, while its files are still parsed."""
        history = self.history
        if self.origin.pin == self.target:
            return replay(history, self.target, self.request)
        reviewer = reviewer_for(history, self.origin.pin, self.target)
        return replay(history, self.target, self.request, functools.partial(add_review, history, reviewer))

    def _require_sound_since(self) -> None:
        for topic in mistyped_since(self.history.series, [self.target, *self.history.ledger.pins()]):
            if topic.name not in self.request.keep + self.request.edit:
                raise BadInput(
                    f"{topic.name} is on {self.origin.pin.tag} but says `Since: {topic.since}`, "
                    "so this port would retire it.",
                    f"Correct the trailer, or add `--keep {topic.name}`.",
                )

    def _scan(self, report: Report) -> None:
        """After a topic is fitted to the pin, the move that led to the pin is scanned again."""
        history = self.history
        store = self.engine.store
        old_pin = report.old
        old_fork = store.tree_of(self.origin.head)
        new_fork = store.tree_of(report.head)
        if self.forecast:  # A dry run that would stop.
            old_fork, new_fork = self.forecast
        if old_pin == report.new and self.request.edit and (came_from := previous_pin(self.engine.fork)):
            old_pin = came_from
            old_fork = store.tree_of(replay(history, came_from, Request()).series.head)
        old = history.release(old_pin)
        new = history.release(report.new)
        if old != new and (report.plan.series.topics or new_fork != new):
            from vllm_fork.drift.scanner import scan_fork

            note(f"Scanning the fork's lines for what {report.new.tag} breaks.")
            result = scan_fork(old, new, old_fork, new_fork, old_tag=old_pin.tag, new_tag=report.new.tag)
            report.findings += result.findings
            self.scan_errors[old_pin.tag] = [
                each.message for each in result.findings if each.severity == "error"
            ]
            report.scan = {"checked": result.checked, "unresolved": result.unresolved}

    def _compare_releases(self, report: Report) -> None:
        """On the pin, the deployment files are checked again for the move that led there."""
        fork = self.engine.fork
        old = report.old
        new = report.new
        if old == new and fork.config.deployment:
            old = previous_pin(fork) or old
        trees = self.history.release(old), self.history.release(new)
        report.upgrade = upgrade_report(trees, (old.tag, new.tag), fork.root, fork.config.deployment)

    def _examine(self, report: Report) -> None:
        history = self.history
        plan = report.plan
        self._compare_releases(report)
        report.dependencies = dependency_changes(history.release(report.old), history.release(report.new))
        if self.request.scan:
            from vllm_fork.port.reverts import reverts_in_port

            report.findings += reverts_in_port(history, plan)
            self._scan(report)
        if self.request.test:
            from vllm_fork.port.evidence import findings_of, results_of_port

            self.results = results_of_port(history, plan, self.request.on_stock or {})
            report.findings += findings_of(self.results, report.new.tag)
            report.tested = True

    def _keep_evidence(self, report: Report) -> dict[str, bytes]:
        """Returns the files to commit."""
        engine = self.engine
        series = report.plan.series
        tree = tree_id(engine, engine.store.tree_of(series.head))
        store = EvidenceStore(engine, report.new.tag)
        evidence = store.of(tree)
        evidence.add_results(self.results)
        for old_tag, errors in self.scan_errors.items():
            evidence.add_scan(old_tag, errors)
        store.keep(evidence)
        report.evidence = store.assess(tree, series.topics).to_json() | {"ported_tree": tree}
        return store.files(tree)

    def _changes_nothing(self, report: Report) -> bool:
        """A port to the pin only verifies, unless it has something new for the record."""
        fork = self.engine.fork
        if self.stop or report.old != report.new:
            return False
        if report.tested and has_record(fork, report.new.tag):
            return False
        if deployment_differs(fork, report):
            return False
        return all(step.outcome == "unchanged" for step in report.plan.steps)

    def _finish(self, report: Report) -> None:
        engine = self.engine
        series = report.plan.series
        patches = patches_of(engine.store, series.topics)
        differing = differing_files(engine, series, patches)
        if differing:
            raise CannotRun(
                f"The new patches do not give the branch's {differing[0]}.",
                "Nothing was changed. Please report this.",
            )
        report.proof = {"tree": engine.store.tree_of(series.head).oid, "differing_files": len(differing)}
        evidence_files = self._keep_evidence(report)
        if self._changes_nothing(report):
            report.state = "verified"
            report.head = self.origin.head
            if report.tested:
                from vllm_fork.port.evidence import update_record

                update_record(engine)
            return
        self.history.ledger.snapshots.append(self._snapshot(report.plan, patches))
        files = {**self.history.ledger.files(), **record_files(engine.fork.home, report)}
        files |= evidence_files
        switch = switch_to(
            engine, series, patches, f"port to {report.new.tag}", engine.head(), self.origin.branch, files
        )
        switch.old_shown = self.on_disk
        switch.refs[release_ref(series.pin)] = series.base
        if self.stop:
            self.stop.leave(switch)
        keep_edited_page(engine, report.new.tag)
        make_undoable(engine, switch, self.origin.head, report.old.tag, report.new.tag)
        switch.make(engine)
        report.state = "done"
        report.head = switch.head

    def _snapshot(self, plan: Plan, patches: dict[str, Patch]) -> Snapshot:
        retired = plan.still_retired | {
            step.topic.name: step.retirement for step in plan.steps if step.retirement
        }
        cuts = {}
        for name, cut in self.history.present.cuts.items():
            if name in retired:
                cuts[name] = Cut(cut.revision, retired=retired[name])
            else:
                cuts[name] = self.history.ledger.cut(self.target, name, cut.revision, patches[name])
        return Snapshot(self.target, cuts)


def start_port(engine: Engine, target: Pin, request: Request, dry_run: bool) -> Report:
    """A dry run takes the branch as it is, saved or not."""
    branch = ""
    if not dry_run:
        branch = engine.require_branch()
        require_saved(engine)
    return _Port(engine, Origin(engine.fork.config.pin, engine.head(), branch), target, request).run(dry_run)


def continue_port(engine: Engine, why: str | None, retire: bool) -> Report:
    stop = Stop.require(engine)
    moved = engine.repo.commit_of(stop.origin.branch) != stop.origin.head
    if moved or sync_state(engine).topics_changed:
        hint = "Revert that change, or run `port.py --abort` and start the port again."
        raise BadInput("The fork's branch, topics/ or the pin changed during the port.", hint)
    if retire:
        stop.request.resolutions[stop.topic] = {"why": why or "retired by hand"}
        stop.request.keep = [name for name in stop.request.keep if name != stop.topic]
        for ref, commit in set_aside(engine, "retired").items():
            engine.repo.run("update-ref", "--create-reflog", ref, commit or "")
        on_disk = engine.working_tree(untracked=False)
    else:
        on_disk = take_resolution(engine, stop, why)
    return _Port(engine, stop.origin, stop.target, stop.request, stop, on_disk).run(dry_run=False)
