"""Runs pytest in a worktree and watches it. After a crash or a hang, the remaining tests still run."""

import json
import math
import os
import select
import shlex
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, TypeAlias

from vllm_fork.progress import Bar
from vllm_fork.system.process import supervised
from vllm_fork.testing.environment import Environment
from vllm_fork.testing.forkserver import DRIVER, ForkedProcess, ForkServer

# Best first. "failed" is a failed assertion, "error" any other exception, "crashed" a dead or hung process.
OUTCOMES = ("passed", "skipped", "failed", "error", "crashed")
START_SECONDS = 600
_LOG_LINES = 40
_USERS_SETTINGS = ("PYTHON", "PYTEST_", "VLLM_")
SLOW_SWITCH = "VLLM_FORK_SLOW_TESTS"
_NO_GPU_NO_MODEL = {
    "VLLM_TARGET_DEVICE": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "HF_HUB_OFFLINE": "1",
    "PYTHONHASHSEED": "0",
}
_Process: TypeAlias = "subprocess.Popen[bytes] | ForkedProcess"


@dataclass(frozen=True)
class Result:
    outcome: str
    text: str = ""


@dataclass
class PytestReport:
    collected: dict[str, None] = field(default_factory=dict)
    results: dict[str, Result] = field(default_factory=dict)
    uncollectable: dict[str, str] = field(default_factory=dict)  # A file, folder or class, and why.
    out_of_time: bool = False
    seconds: float = 0  # Of the last pytest process, as its summary would give them.
    left_out: set[str] = field(default_factory=set)  # Tests that exist, and were not to run.
    has_collected: bool = False

    def record(self, name: str, result: Result) -> None:
        """Set-up, the call, subtests and teardown each report; the worst stands."""
        known = self.results.get(name)
        if not known or OUTCOMES.index(result.outcome) > OUTCOMES.index(known.outcome):
            self.results[name] = result

    def passed(self, name: str) -> bool:
        return name in self.results and self.results[name].outcome == "passed"

    def why_uncollectable(self, name: str) -> str | None:
        reasons = (why for at, why in self.uncollectable.items() if covers(at, name) or covers(name, at))
        return next(reasons, None)


@dataclass(frozen=True)
class Options:
    seconds_per_test: float
    deadline: float = math.inf  # On time.monotonic()'s clock.
    survey: bool = False  # For upstream's tests: no network, no model cache, no GPU clean-up.
    give_up_after: int = 0  # Cases of one test function, if none of them passes.
    crashes_per_file: float = math.inf
    models: Path | None = None  # A Hugging Face hub cache for a survey.
    brief: bool = False  # A failure's text is only its exception, which is far cheaper than a traceback.


def covers(wanted: str, name: str) -> bool:
    """Whether the pytest id `wanted` selects `name`."""
    return name == wanted or name.startswith((f"{wanted}::", f"{wanted}[", f"{wanted}/"))


def file_of(name: str) -> str:
    return name.partition("::")[0]


def function_of(name: str) -> str:
    return name.partition("[")[0]


def _root_of(tree: Path, name: str) -> Path:
    folders = (tree / folder for folder in Path(file_of(name)).parents)
    return next((folder for folder in folders if (folder / "pytest.ini").is_file()), tree)


def _variables(environment: Environment, tree: Path, scratch: Path, options: Options) -> dict[str, str]:
    variables = {name: text for name, text in os.environ.items() if not name.startswith(_USERS_SETTINGS)}
    if SLOW_SWITCH in os.environ:
        variables[SLOW_SWITCH] = os.environ[SLOW_SWITCH]
    variables |= _NO_GPU_NO_MODEL | environment.variables(tree)
    variables["VLLM_FORK_STOCK"] = str(environment.wheel_root)  # For tests that compare the fork with stock.
    variables |= {"TMPDIR": str(scratch), "VLLM_CACHE_ROOT": str(scratch / "vllm")}
    bypassed = variables.get("no_proxy") or variables.get("NO_PROXY")
    variables["no_proxy"] = variables["NO_PROXY"] = ",".join(filter(None, (bypassed, "localhost,127.0.0.1")))
    if options.survey:
        variables = {name: text for name, text in variables.items() if not name.upper().endswith("_PROXY")}
        variables = {name: text for name, text in variables.items() if not name.startswith("HF_")}
        variables |= {"HF_HUB_OFFLINE": "1", "HF_HOME": str(scratch / "hf"), "GLOO_SOCKET_IFNAME": "lo"}
        variables["OMP_NUM_THREADS"] = "1"  # OpenMP's threads do not survive a fork.
        variables["TORCH_COMPILE_DISABLE"] = "1"  # Compiling C++ for the CPU takes a minute in each file.
        if options.models:
            variables["HF_HUB_CACHE"] = str(options.models)
    return variables


@dataclass
class FileRunner:
    """Runs test files of one tree, each in a process of its own."""

    environment: Environment
    tree: Path
    server: ForkServer

    def run(
        self, file: str, options: Options, left_out: Collection[str] = (), passed: Collection[str] = ()
    ) -> PytestReport:
        """The tests in `passed` are left out too, and their other cases are never given up."""
        report = PytestReport()
        root = _root_of(self.tree, file)
        group = _Group(self.environment, self.tree, root, [file], {*left_out, *passed}, options, report)
        group.server = self.server
        group.passed = passed
        group.run()
        return report


@contextmanager
def file_runner(
    environment: Environment, tree: Path, options: Options, modules: Sequence[str]
) -> Iterator[FileRunner]:
    """`modules` are imported once, for all the files."""
    with tempfile.TemporaryDirectory(prefix="vf-", ignore_cleanup_errors=True) as scratch:
        variables = _variables(environment, tree, Path(scratch), options)
        with closing(ForkServer(environment.python, tree, Path(scratch), variables, modules)) as server:
            yield FileRunner(environment, tree, server)


def run_tests(
    environment: Environment,
    tree: Path,
    wanted: Collection[str],
    options: Options,
    label: str,
    left_out: Collection[str] = (),
) -> PytestReport:
    """`wanted` holds ids of files that exist. Those under one pytest.ini share one process."""
    groups: dict[Path, list[str]] = {}
    for name in sorted(set(wanted)):
        groups.setdefault(_root_of(tree, name), []).append(name)
    report = PytestReport()
    with Bar(label) as bar:

        def show() -> None:
            bar.total = len(report.collected)
            bar.show(len(report.results))

        for root, names in groups.items():
            _Group(environment, tree, root, names, set(left_out), options, report, show).run()
    return report


@dataclass
class _Group:
    environment: Environment
    tree: Path
    root: Path
    wanted: list[str]
    left_out: set[str]
    options: Options
    report: PytestReport
    show: Callable[[], None] = lambda: None
    server: ForkServer | None = None
    passed: Collection[str] = ()  # Elsewhere.

    def run(self) -> None:
        crashes: Counter[str] = Counter()
        while self.wanted and not self.report.out_of_time:
            with tempfile.TemporaryDirectory(prefix="vf-", ignore_cleanup_errors=True) as scratch:
                last, collected, why = self._attempt(Path(scratch))
            left = [name for name in collected or () if name not in self.report.results]
            if self.report.out_of_time:
                if last["kind"] in ("started", "result"):
                    self.report.results.pop(last["name"], None)
            elif last["kind"] in ("started", "result"):
                self.report.record(last["name"], Result("crashed", why))
                crashes[file_of(last["name"])] += 1
                for name in left:
                    if crashes[file_of(name)] >= self.options.crashes_per_file:
                        self.report.record(name, Result("skipped", "Its file keeps crashing or hanging."))
            elif collected is None:
                blamed = [name for name in self.wanted if covers(file_of(last["name"]), name)] or self.wanted
                self.report.uncollectable |= dict.fromkeys(map(file_of, blamed), why)
                self.wanted = [name for name in self.wanted if name not in blamed]
            elif len(left) == len(collected):
                for name in left:
                    self.report.record(name, Result("crashed", why))
            if collected is not None:
                files = {file_of(name) for name in left if name not in self.report.results}
                self.wanted = [name for name in self.wanted if file_of(name) in files]

    def _arguments(self, scratch: Path) -> list[str]:
        """The plugin picks the tests, so no id reaches pytest's command line."""
        configs = (self.root / "pytest.ini", self.root / "pyproject.toml", Path(os.devnull))
        patterns = {"test_*.py", "*_test.py", *(Path(file_of(name)).name for name in self.wanted)}
        odd = [name for name in patterns if "*" in name or not name.startswith("test_")]
        detail = ["--tb=no", "--assert=plain"] if self.options.brief else ["--tb=short"]
        return [
            *("-c", str(next(path for path in configs if path.exists())), "-p", "no:cacheprovider"),
            *(f"--rootdir={self.root}", f"--confcutdir={self.root}", f"--basetemp={scratch / 'pytest'}"),
            *("-o", f"python_files={shlex.join(sorted(odd))}", "--continue-on-collection-errors"),
            *("--maxfail=0", *detail, "--color=no", "--no-summary", "-qq", str(self.root)),
        ]

    def _start(self, job: Path, pipe: int, log: IO[bytes]) -> AbstractContextManager[_Process]:
        if self.server:
            return self.server.fork(job, pipe, log)
        variables = _variables(self.environment, self.tree, job.parent, self.options)
        argv = [self.environment.python, DRIVER, job]
        return supervised(argv, variables, log, cwd=self.tree, pass_fds=[pipe])

    def _attempt(self, scratch: Path) -> tuple[dict[str, Any], list[str] | None, str]:
        """One pytest process: its last event, what it collected if it got that far, and how it ended."""
        reading, writing = os.pipe()
        passed = [*self.passed, *filter(self.report.passed, self.report.results)]
        job = {
            "tree": str(self.tree),
            "scratch": str(scratch),
            "pipe": writing,
            "arguments": self._arguments(scratch),
            "wanted": self.wanted,
            "left_out": [*self.left_out, *self.report.results],
            "survey": self.options.survey,
            "give_up_after": self.options.give_up_after,
            "passed_once": sorted(set(map(function_of, passed))),
        }
        (scratch / "job.json").write_text(json.dumps(job))
        last: dict[str, Any] = {"kind": "", "name": ""}
        collected = None
        with (
            open(reading, "rb", 0),
            open(writing, "wb", 0) as ours,
            (scratch / "log").open("wb") as log,
            self._start(scratch / "job.json", writing, log) as process,
        ):
            ours.close()
            for event in self._events(process, reading):
                if event["kind"] == "collected" and last["kind"] != "collected":
                    collected = event["names"]
                last = event
                self._note(event)
            ended = self._ending(process, last)
        lines = (scratch / "log").read_text(errors="replace").replace(f"{self.tree}/", "").splitlines()
        # A stack dump lists the innermost call first.
        start = next(
            (n for n, line in enumerate(lines) if line.startswith("Fatal Python error")), -_LOG_LINES
        )
        return last, collected, "\n".join([*lines[start:][:_LOG_LINES], ended]).strip()

    def _note(self, event: dict[str, Any]) -> None:
        if event["kind"] == "collected":
            self.report.collected |= dict.fromkeys(event["names"])
            self.report.left_out.update(event["left_out"])
            self.report.has_collected = True
        elif event["kind"] == "uncollectable":
            self.report.uncollectable[event["name"]] = event["text"]
        elif event["kind"] == "result":
            self.report.record(event["name"], Result(event["outcome"], event["text"]))
        elif event["kind"] == "finished":
            self.report.seconds = event["seconds"]
        self.show()

    def _patience(self, last: dict[str, Any]) -> float:
        return self.options.seconds_per_test if last["kind"] in ("started", "result") else START_SECONDS

    def _events(self, process: _Process, pipe: int) -> Iterator[dict[str, Any]]:
        """Until the process ends or is silent for too long. Its children may hold the pipe open."""
        pending = b""
        until = time.monotonic() + START_SECONDS
        while time.monotonic() < self.options.deadline:
            has_ended = process.poll() is not None
            if select.select([pipe], [], [], 0 if has_ended else 0.2)[0]:
                if not (data := os.read(pipe, 1 << 20)):
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(10)
                    return
                *lines, pending = (pending + data).split(b"\n")
                for event in map(json.loads, lines):
                    if event["kind"] != "result":
                        until = time.monotonic() + self._patience(event)
                    yield event
            elif has_ended or time.monotonic() > until:
                return
        self.report.out_of_time = True

    def _ending(self, process: _Process, last: dict[str, Any]) -> str:
        if (code := process.poll()) is None:
            process.send_signal(signal.SIGABRT)  # pytest answers with the stack.
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            return f"It hung, and was stopped after {self._patience(last):g} s."
        return f"pytest died: {signal.strsignal(-code)}." if code < 0 else "pytest ended early."
