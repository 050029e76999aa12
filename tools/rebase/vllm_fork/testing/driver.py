"""Runs inside a release's environment: pytest, with a plugin that reports each step on a pipe.

Usage: python driver.py JOB.json. The job is one pytest run, or a server that forks for each run. This file
imports nothing of this tool, which that environment lacks.
"""

import collections
import contextlib
import ctypes
import fcntl
import gc
import importlib
import json
import multiprocessing.context
import multiprocessing.process
import os
import re
import resource
import socket
import struct
import subprocess
import sys
import tempfile
import time
import types
from collections.abc import Generator
from pathlib import Path
from typing import Any, NoReturn

import pytest

_NEW_USERS = 0x10000000
_NEW_NETWORK = 0x40000000
_SET_INTERFACE_FLAGS = 0x8914
_UP = 1
_LOCAL_HOST = re.compile(r"|localhost|127\.0\.0\.1|0\.0\.0\.0|::1?")
_WHERE_IS_VLLM = "import importlib.util as u; s = u.find_spec('vllm'); print(s and s.origin)"
_SERVE_COMMAND = re.compile(r"(?:^|[/ ])vllm(?:\.entrypoints\.cli\.main)? (?:serve|run-batch) (?!-h|--help)")
_ENGINE_PACKAGES = ("vllm.v1.engine.", "vllm.v1.executor.")
_NEEDS_A_GPU = "It starts an engine, which needs a GPU."
_MAX_TEXT = 20_000
_MAX_PATH = 4096
# In processor time. A case that fails counts as one more for each of these that it took.
_SECONDS_PER_CASE = 1
_SECONDS_WITHOUT_A_PASS = 10


def _is_assertion(error: BaseException) -> bool:
    if isinstance(inner := getattr(error, "exceptions", None), tuple):
        return all(map(_is_assertion, inner))
    if isinstance(error, pytest.fail.Exception):
        return not re.match(r"Timeout \(?>", str(error))  # pytest-timeout reports a hang this way.
    return isinstance(error, AssertionError)


class Reporter:
    def __init__(self, job: dict[str, Any]) -> None:
        self.job = job
        self.tree = Path(job["tree"])
        self.wanted = set(job["wanted"])
        files = [self.tree / name.partition("::")[0] for name in self.wanted]
        self.paths = {path for file in files for path in (file, *file.parents)}
        self.pid = os.getpid()
        os.set_inheritable(job["pipe"], False)
        self.pipe = os.fdopen(job["pipe"], "wb")
        # Tests patch and mock freely, the standard library included.
        self.encode = json.JSONEncoder().encode
        self.getpid = os.getpid
        self.clock = time.monotonic
        self.started = self.clock()
        self.never_passed: collections.Counter[str] = collections.Counter()
        self.passed_once: set[str] = set(job.get("passed_once", ()))
        self.times = os.times
        self.wasted = 0.0  # Processor seconds. They count only until a test passes.

    def pytest_sessionstart(self) -> None:
        self.started = self.clock()  # The time in pytest's own summary counts from here.

    def send(self, kind: str, name: str = "", **fields: Any) -> None:
        if self.getpid() != self.pid:
            return
        try:
            self.pipe.write(self.encode({"kind": kind, "name": name, **fields}).encode() + b"\n")
            self.pipe.flush()
        except OSError:  # The tool is gone.
            os.killpg(0, 9)

    def name_of(self, node: pytest.Item | pytest.Collector) -> str:
        """A pytest id relative to the tree, whichever folder is pytest's root."""
        _, colons, rest = node.nodeid.partition("::")
        return str(node.path).removeprefix(f"{self.tree}/") + colons + rest

    def is_wanted(self, name: str) -> bool:
        plain = name.partition("[")[0].split("::")
        return name in self.wanted or any("::".join(plain[: n + 1]) in self.wanted for n in range(len(plain)))

    def pytest_ignore_collect(self, collection_path: Path) -> bool:
        return collection_path not in self.paths

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        self.send("collecting", self.name_of(collector))
        report = yield
        if not report.passed:
            self.send("uncollectable", self.name_of(collector), text=self.text_of(report))
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        left_out = set(self.job["left_out"])
        wanted = [(name, item) for item in items if self.is_wanted(name := self.name_of(item))]
        items[:] = [item for name, item in wanted if name not in left_out]
        if self.job["survey"]:
            for item in items:  # Upstream's clean-up frees GPU memory, at a cost far above most tests'.
                item.add_marker("skip_global_cleanup")
        names = [name for name, _ in wanted if name not in left_out]
        self.send("collected", names=names, left_out=[name for name, _ in wanted if name in left_out])

    def has_given_up(self, function: str) -> bool:
        limit = self.job["give_up_after"]
        if not limit or function in self.passed_once:
            return False
        if not self.passed_once and self.wasted > _SECONDS_WITHOUT_A_PASS:
            return True
        return bool(self.never_passed[function] >= limit)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        name = self.name_of(item)
        self.send("started", name)
        before = sum(self.times()[:4])
        result = yield
        seconds = sum(self.times()[:4]) - before
        self.wasted += seconds
        package = getattr(sys.modules.get("vllm"), "__path__", None)
        if package is not None and list(package) != [str(self.tree / "vllm")]:
            text = f"vllm was imported from {list(package)}, not from the tree under test."
            self.send("result", name, outcome="error", text=text)
        self.never_passed[name.partition("[")[0]] += 1 + int(seconds / _SECONDS_PER_CASE)
        self.send("finished", name, seconds=self.clock() - self.started)
        return result

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if self.has_given_up(self.name_of(item).partition("[")[0]):
            pytest.skip("Not tried, since the cases before it cannot run.")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: "pytest.CallInfo[None]"
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        name = self.name_of(item)
        if report.skipped:
            if call.duration < 0.01:  # A quick skip costs nothing, so it is no reason to give up.
                self.never_passed[name.partition("[")[0]] -= 1
            self.send("result", name, outcome="skipped", text=self.text_of(report))
        elif report.failed:
            asserted = call.when == "call" and call.excinfo and _is_assertion(call.excinfo.value)
            self.send("result", name, outcome="failed" if asserted else "error", text=self.text_of(report))
        elif call.when == "call":
            self.passed_once.add(name.partition("[")[0])
            self.send("result", name, outcome="passed", text="")
        return report

    def text_of(self, report: pytest.TestReport | pytest.CollectReport) -> str:
        text = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
        if len(text) > _MAX_TEXT:
            text = f"{text[: _MAX_TEXT // 2]}\n[...]\n{text[-_MAX_TEXT // 2 :]}"
        return re.sub(r"\S*/site-packages/", "", text.replace(f"{self.tree}/", ""))


def _leave_the_network() -> None:
    """A network namespace with only loopback, which also keeps tests off this machine's own servers."""
    user = os.getuid()
    group = os.getgid()
    unshare = getattr(ctypes.CDLL(None), "unshare", lambda _: -1)
    if unshare(_NEW_NETWORK) != 0:
        if unshare(_NEW_USERS | _NEW_NETWORK) != 0:
            raise OSError("no namespaces")
        for name, text in (
            ("setgroups", "deny"),
            ("uid_map", f"{user} {user} 1"),
            ("gid_map", f"{group} {group} 1"),
        ):
            Path("/proc/self", name).write_text(text)
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def _refuse_other_hosts(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if not _LOCAL_HOST.fullmatch(os.fsdecode(host or "")):
        raise OSError(f"these tests run with no network, so {host!r} cannot be reached")


def _cut_the_network() -> None:
    # Tried in a child first: where it works only half way, there is no way back.
    if (child := os.fork()) == 0:
        try:
            _leave_the_network()
            os._exit(0)
        finally:
            os._exit(1)
    if os.waitpid(child, 0)[1] == 0:
        _leave_the_network()
    else:
        sys.addaudithook(_refuse_other_hosts)


def _skip_at_vllm_serve(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "subprocess.Popen":
        return
    command = arguments[1]
    if isinstance(command, list | tuple):
        command = " ".join(map(os.fsdecode, command))
    if _SERVE_COMMAND.search(os.fsdecode(command)):
        pytest.skip(_NEEDS_A_GPU)


def _skip_tests_that_start_an_engine() -> None:
    """The wheel runs no model on a CPU. An engine finds that out only after importing vLLM again."""
    start = multiprocessing.process.BaseProcess.start

    def start_unless_engine(process: multiprocessing.process.BaseProcess) -> None:
        target = vars(process).get("_target")
        if str(getattr(target, "__module__", "")).startswith(_ENGINE_PACKAGES):
            pytest.skip(_NEEDS_A_GPU)
        start(process)

    multiprocessing.process.BaseProcess.start = start_unless_engine  # type: ignore[assignment, method-assign]
    sys.addaudithook(_skip_at_vllm_serve)


def _fork_in_place_of_spawning() -> None:
    """Tests spawn for CUDA's sake, and each such process would import vLLM again."""
    context: Any = multiprocessing.context
    context.SpawnProcess._Popen = staticmethod(context.ForkProcess._Popen)


def _run_pytest(job: dict[str, Any]) -> NoReturn:
    pytest.main(job["arguments"], plugins=[Reporter(job)])
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # A thread that a test left running must not keep the process.


def _run_forked(job_file: bytes, pipe: int, log: int) -> NoReturn:
    os.setpgid(0, 0)  # Some tests signal their whole group.
    os.dup2(log, sys.stdout.fileno())
    os.dup2(log, sys.stderr.fileno())
    job = json.loads(Path(os.fsdecode(job_file)).read_bytes())
    os.environ["TMPDIR"] = tempfile.tempdir = job["scratch"]
    _run_pytest(job | {"pipe": pipe})


def serve(channel: socket.socket, modules: list[str]) -> NoReturn:
    """Import `modules`, then run each job that arrives in a child. The other end is `forkserver`."""
    gc.disable()
    for module in modules:
        # The tests that need it will fail in the same way, and say why.
        with contextlib.suppress(BaseException):
            importlib.import_module(module)
    # vLLM inspects each model class in a new Python, to keep CUDA out of this one. Here there is no CUDA.
    with contextlib.suppress(Exception):
        registry = importlib.import_module("vllm.model_executor.models.registry")
        vars(registry)["_run_in_subprocess"] = lambda function: function()
    # vLLM waits before it tries a download again. With no network, that is seconds for each test case.
    with contextlib.suppress(Exception):
        downloads = importlib.import_module("vllm.transformers_utils.repo_utils")
        vars(downloads)["time"] = types.SimpleNamespace(**vars(time) | {"sleep": lambda seconds: None})
    gc.freeze()  # Or a child's first collection would copy every page.
    gc.enable()
    while True:
        sys.stdout.flush()
        job_file, descriptors, _, _ = socket.recv_fds(channel, _MAX_PATH, 2)
        if not job_file:
            os._exit(0)
        if (child := os.fork()) == 0:
            channel.close()
            _run_forked(job_file, *descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        channel.send(b"%d" % child)
        channel.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def main() -> None:
    sys.path[:] = [path for path in sys.path if Path(path) != Path(__file__).resolve().parent]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    job = json.loads(Path(sys.argv.pop()).read_bytes())
    if job["survey"]:
        _cut_the_network()
        _skip_tests_that_start_an_engine()
        _fork_in_place_of_spawning()
    origin = subprocess.check_output([sys.executable, "-c", _WHERE_IS_VLLM], cwd=job["scratch"], text=True)
    if origin.strip() != str(Path(job["tree"], "vllm/__init__.py")):
        sys.exit(f"vllm would come from {origin.strip()}, not from the tree under test.")
    if "channel" in job:
        os.set_inheritable(job["channel"], False)
        serve(socket.socket(fileno=job["channel"]), job["modules"])
    _run_pytest(job)


if __name__ == "__main__":
    main()
