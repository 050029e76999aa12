"""Runs in an arm's Python: imports vLLM once, and tries each combination in a forked copy of itself.

Usage: python driver.py JOB.json. It imports nothing of this tool, which that environment lacks.
A copy is thrown away after one combination, and with it every variable, cache and global that it changed.
"""

import argparse
import contextlib
import gc
import importlib
import importlib.metadata
import importlib.util
import io
import json
import logging
import os
import pickle
import re
import resource
import select
import signal
import sys
import traceback
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

_DEPRECATION = re.compile(r"deprecat|will be removed|has been removed", re.I)
# Failures that tell of this machine, and not of the settings.
_OUT_OF_REACH = re.compile(
    r"NVIDIA driver|libcuda\.so|No CUDA GPUs|not compiled with CUDA|in forked subprocess|NVMLError"
    r"|CUDA (driver )?(error|initialization)|_OpNamespace|LocalEntryNotFound|OfflineModeIsEnabled|MemoryError"
    r"|Invalid repository ID or local directory"
)
_CARD = "NVIDIA H100 80GB HBM3"
_NEED_A_DRIVER = ("_C", "_C_stable_libtorch", "vllm_flash_attn._vllm_fa2_C", "vllm_flash_attn._vllm_fa3_C")
_KERNELS = {
    "cutlass_scaled_mm_supports_fp8": True,
    "cutlass_scaled_mm_supports_block_fp8": True,
    "cutlass_group_gemm_supported": True,
    "cutlass_scaled_mm_supports_fp4": False,
}


def load(name: str) -> Any:
    return importlib.import_module(name)


def is_importing() -> bool:
    return any(frame.f_code.co_name == "_find_and_load" for frame, _ in traceback.walk_stack(sys._getframe()))


def describe_a_card() -> None:
    """Lets the release's own CUDA platform judge with no driver, by answering its questions to the GPU."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Or vLLM takes Triton for broken.
    for name in _NEED_A_DRIVER:
        sys.modules[f"vllm.{name}"] = types.ModuleType(f"vllm.{name}")
    for name, supported in _KERNELS.items():
        setattr(load("torch").ops._C, name, lambda _, supported=supported: supported)
    cuda = load("vllm.platforms.cuda")
    answers = {
        "get_device_capability": cuda.DeviceCapability(9, 0),
        "get_device_name": _CARD,
        "get_device_total_memory": 80 << 30,
        "num_compute_units": 132,
        "device_count": 8,
        "is_fully_connected": True,
        "is_integrated_gpu": False,
    }
    for name, answer in answers.items():
        setattr(cuda.CudaPlatform, name, classmethod(lambda *_, answer=answer, **__: answer))


def choose_platform() -> dict[str, Any]:
    platforms = load("vllm.platforms")
    detect = platforms.resolve_current_platform_cls_qualname
    described = []

    def resolve() -> str:
        if not (found := str(detect())).endswith("UnspecifiedPlatform"):
            return found
        described.append(_CARD)
        describe_a_card()
        return "vllm.platforms.cuda.CudaPlatform"

    platforms.resolve_current_platform_cls_qualname = resolve
    return {"platform": platforms.current_platform.device_name, "described_card": next(iter(described), None)}


def start_copy(work: Callable[[], Any], seconds: int) -> tuple[int, int]:
    """The copy's process id, and the pipe that its answer comes on."""
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(seconds)
            with open(writing, "wb") as pipe:
                pickle.dump(work(), pipe)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writing)
    return pid, reading


def finish_copy(pid: int, reading: int) -> Any:
    with open(reading, "rb") as pipe:
        try:
            answer = pickle.load(pipe)
        except (EOFError, pickle.UnpicklingError):
            answer = None
    status = os.waitpid(pid, 0)[1]
    if answer is not None:
        return answer
    if not os.WIFSIGNALED(status):
        why = "it ended early"
    elif os.WTERMSIG(status) == signal.SIGALRM:
        why = "took too long"
    else:
        why = signal.strsignal(os.WTERMSIG(status)) or "it ended early"
    raise ChildProcessError(f"vLLM gave no answer: {why}.")


def reason_of(error: BaseException) -> str:
    """Without the input that pydantic repeats, which may hold a key."""
    if type(error).__name__ == "ValidationError" and hasattr(error, "errors"):
        faults = ((".".join(map(str, f["loc"])), f["msg"]) for f in error.errors())
        messages = []
        for place, text in faults:
            prefix = f"{place}: " if place else ""
            messages.append(prefix + text.removeprefix("Value error, "))
        return "; ".join(messages)
    text = str(error)
    if text and isinstance(error, ValueError):
        return text
    return f"{type(error).__name__}: {text}".strip(": ")


def causes(error: BaseException | None) -> Iterator[str]:
    for _ in range(20):
        if error is None:
            return
        yield f"{type(error).__name__}: {error}"
        inner = error.errors() if type(error).__name__ == "ValidationError" else []  # type: ignore[attr-defined]
        wrapped = (fault.get("ctx", {}).get("error") for fault in inner)
        error = next(
            (e for e in wrapped if isinstance(e, BaseException)), error.__cause__ or error.__context__
        )


class Listener:
    """Hears vLLM's deprecations whatever the log level, and which variables are read by imports."""

    def __init__(self, watched: list[str]) -> None:
        self.said: list[str] = []
        self.read_by_imports: set[str] = set()
        log = logging.Logger.warning
        warn = warnings.warn
        get = type(os.environ).__getitem__

        def on_log(logger: logging.Logger, message: object, *values: Any, **options: Any) -> None:
            if logger.name.startswith("vllm"):
                self.hear(logging.LogRecord("", 0, "", 0, message, values, None).getMessage())
            log(logger, message, *values, **options)

        def on_warn(message: Any, category: Any = None, stacklevel: int = 1, *more: Any, **rest: Any) -> None:
            if sys._getframe(1).f_globals.get("__name__", "").startswith("vllm"):
                self.hear(str(message))
            warn(message, category, stacklevel + 1, *more, **rest)

        def on_get(environment: Any, name: str) -> Any:
            if name in watched and is_importing():
                self.read_by_imports.add(name)
            return get(environment, name)

        for owner, name, hook in (
            (logging.Logger, "warning", on_log),
            (warnings, "warn", on_warn),
            (type(os.environ), "__getitem__", on_get),
        ):
            setattr(owner, name, hook)

    def hear(self, text: str) -> None:
        if _DEPRECATION.search(text) and not is_importing():  # An import speaks of code, not of settings.
            self.said.append(text)


class InstalledRelease:
    def __init__(self, job: dict[str, Any]) -> None:
        self.job = job
        self.listener = Listener(job["watched"])
        self.facts = choose_platform()
        self.command = load("vllm.entrypoints.cli.serve").ServeSubcommand()
        self.parser = load("vllm.utils.argparse_utils").FlexibleArgumentParser(prog="vllm")
        serve = self.command.subparser_init(self.parser.add_subparsers(dest="subparser"))
        self.actions: dict[str, argparse.Action] = serve._option_string_actions
        self.model = job["model"] if self.has_config(job["model"]) else job["stand_in"]
        self.inspection_failures: list[str] = []
        load("vllm.model_executor.models.registry")._run_in_subprocess = self.inspect

    def inspect(self, work: Callable[[], Any]) -> Any:
        """vLLM inspects a model's class in a fresh Python, which would import everything a second time."""

        def guarded() -> tuple[Any, list[str]]:
            try:
                return work(), []
            except Exception as error:
                return None, list(causes(error))

        found, failures = finish_copy(*start_copy(guarded, self.job["seconds"]))
        if failures:
            self.inspection_failures += failures  # vLLM only logs them.
            raise RuntimeError(failures[0])
        return found

    def failure(self, error: Exception) -> dict[str, str]:
        told = [*causes(error), *self.inspection_failures]
        lacks_kernels = self.facts["described_card"] and any(text.startswith("ImportError") for text in told)
        unknown = lacks_kernels or any(map(_OUT_OF_REACH.search, told))
        reason = " ".join([reason_of(error), *self.inspection_failures[:1]])
        return {"verdict": "undecided" if unknown else "refused", "reason": reason}

    def has_config(self, model: str | None) -> bool:
        if not model:
            return False
        names = ("config.json", "params.json")
        if os.path.exists(model):
            return os.path.isfile(model) or any(Path(model, name).exists() for name in names)
        options = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        options.add_argument("--revision", nargs="?")
        revision = options.parse_known_args(self.job["args"])[0].revision
        cached = load("huggingface_hub").try_to_load_from_cache
        try:
            return any(isinstance(cached(model, name, revision=revision), str) for name in names)
        except ValueError:  # Not a name on the hub.
            return False

    def words(self, flags: dict[str, Any]) -> list[str]:
        """The profile's flags, then the combination's, which win."""
        words = list(self.job["args"])
        for flag, value in flags.items():
            action = self.actions.get(flag.replace("_", "-"))
            spellings = action.option_strings if action else ()
            words = list(self.without_keys(words, spellings))
            if value is True:
                words.append(flag)
            elif value is not False:
                words += [flag, *value]
            elif action and action.nargs == 0 and not isinstance(action, argparse.BooleanOptionalAction):
                words = [word for word in words if word.replace("_", "-") not in spellings]
            else:
                long = next((name for name in (flag, *spellings) if name.startswith("--")), flag)
                words.append(f"--no-{long.lstrip('-')}")
        return words

    @staticmethod
    def without_keys(words: list[str], spellings: Sequence[str]) -> Iterator[str]:
        """vLLM lets `--flag.key value` beat `--flag JSON` wherever it stands."""
        rest = iter(words)
        for word in rest:
            flag, dot, _ = word.partition("=")[0].partition(".")
            if not (dot and flag.replace("_", "-") in spellings):
                yield word
            elif "=" not in word:
                next(rest, None)

    def attempt(self, combination: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """The outcome, and the modules that it had to import. Only ever called in a copy."""
        known = set(sys.modules)
        self.listener.said.clear()
        flags = {name: value for name, value in combination.items() if name.startswith("-")}
        os.environ.update({name: value[0] for name, value in combination.items() if name not in flags})
        outcome: dict[str, Any] = {"verdict": "accepted"}
        printed = io.StringIO()
        stage = "flags"
        try:
            with contextlib.redirect_stderr(printed):
                parsed = self.parser.parse_args(["serve", self.model, *self.words(flags)])
                self.command.validate(parsed)
            parsed.model = self.model
            stage = "config"
            arguments = load("vllm.engine.arg_utils").AsyncEngineArgs.from_cli_args(parsed)
            context = load("vllm.usage.usage_lib").UsageContext.OPENAI_API_SERVER
            arguments.create_engine_config(usage_context=context)
        except SystemExit:
            said = printed.getvalue().partition(": error: ")[2]
            outcome = {"verdict": "refused", "stage": stage, "reason": said or "vLLM exits."}
        except Exception as error:
            outcome = {**self.failure(error), "stage": stage}
        for text in re.findall(r": warning: (.*)", printed.getvalue()):  # From argparse, since Python 3.13.
            self.listener.hear(text)
        outcome["deprecated"] = self.listener.said
        # Once CUDA has started in a process, no copy of that process can use it.
        cuda = getattr(sys.modules.get("torch"), "cuda", None)
        if cuda and cuda.is_initialized():
            return outcome, []
        return outcome, [name for name in sys.modules if name not in known]

    def attempt_all(self, combinations: list[dict[str, Any]], at_once: int) -> list[dict[str, Any]]:
        outcomes: list[dict[str, Any]] = [{}] * len(combinations)
        waiting = list(enumerate(combinations))[::-1]
        running: dict[int, tuple[int, int]] = {}
        while waiting or running:
            while waiting and len(running) < at_once:
                number, combination = waiting.pop()
                gc.freeze()  # A collection in a copy would touch, and so duplicate, every page.
                pid, pipe = start_copy(partial(self.attempt, combination), self.job["seconds"])
                running[pipe] = number, pid
            for pipe in select.select(list(running), [], [], 1)[0]:
                number, pid = running.pop(pipe)
                try:
                    outcomes[number], imported = finish_copy(pid, pipe)
                except ChildProcessError as error:
                    outcomes[number] = {"verdict": "undecided", "reason": str(error), "deprecated": []}
                    continue
                if not self.job["combinations"]:
                    continue
                for name in imported:  # The later copies then inherit these modules.
                    with contextlib.suppress(Exception):
                        load(name)
        return outcomes


def plugin_sources() -> list[str]:
    """Installed plugins may read variables that vLLM does not."""
    points = (point for found in importlib.metadata.distributions() for point in found.entry_points)
    tops = {point.module.partition(".")[0] for point in points if point.group.startswith("vllm.")}
    specs = filter(None, map(importlib.util.find_spec, sorted(tops - {"vllm"})))
    return [path for spec in specs for path in spec.submodule_search_locations or [str(spec.origin)]]


def main() -> None:
    sys.path[:] = [path for path in sys.path if Path(path).resolve() != Path(__file__).resolve().parent]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    job = json.loads(Path(sys.argv.pop()).read_bytes())
    gc.disable()
    # Each copy sets up logging, and each of 300 loggers would then empty the level cache of all the others.
    vars(logging.Logger.manager)["_clear_cache"] = lambda: None
    release = InstalledRelease(job)
    (profile,) = release.attempt_all([{}], 1)
    outcomes = release.attempt_all(job["combinations"], job["at_once"])
    vllm = load("vllm")
    answer = release.facts | {
        "vllm": vllm.__version__,
        "sources": [*vllm.__path__, *plugin_sources()],
        "stand_in": release.model == job["stand_in"],
        "read_by_imports": sorted(release.listener.read_by_imports),
        "profile": profile,
        "outcomes": outcomes,
        "cpu_seconds": sum(os.times()[:4]),
    }
    Path(job["answer"]).write_text(json.dumps(answer))
    os._exit(0)  # vLLM's own shutdown takes seconds.


if __name__ == "__main__":
    main()
