"""The entry point: picks the verb, and turns failures into a sentence, a hint and an exit code."""

import argparse
import atexit
import errno
import gc
import importlib
import io
import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from vllm_fork import progress
from vllm_fork.cli.screen import program, say_error
from vllm_fork.cli.terminal import Terminal
from vllm_fork.errors import BadInput, CannotRun, Exit, ForkError
from vllm_fork.packages.toolbox import use_libraries

_ALLOCATIONS_PER_COLLECTION = 200_000

# Each verb is a module here with `configure(parser)` and `run(args)`, loaded only when it is called.
VERBS = {
    "init": ("init", "start a fork: empty, or from an existing branch"),
    "import": ("import_", "turn patches or whole-file overlays into topics"),
    "backport": ("backport", "bring a later release's change back as a topic"),
    "checkout": ("checkout", "check out topics/ as commits in engine/"),
    "save": ("save", "write the commits in engine/ to topics/"),
    "merge": ("merge", "merge the series after a conflict in git"),
    "status": ("status", "show where things stand"),
    "check": ("check", "lint the series and UPSTREAM.md"),
    "test": ("test", "run the topics' tests: red on stock, green on the fork"),
    "review": ("review", "show what upstream changed under each topic in the last port"),
    "changes": ("changes", "show what a release changes for an operator"),
    "scan": ("scan", "find what a move between releases breaks at run time"),
    "wheel": ("wheel", "build an installable vllm wheel of the fork"),
    "serve": ("serve", "start an OpenAI-compatible server that runs the fork"),
    "accept": ("accept", "run the same checks on two builds or servers, side by side"),
    "image": ("image", "build a container image of the fork"),
    "publish": ("publish", "write the standalone fork: the engine and this tool in one repository"),
    "export": ("export", "write a topic as a pull request, or the series as patches"),
    "cache": ("cache", "show what the cache holds, and prune it"),
    "undo": ("undo", "undo the last port"),
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message}.", f"Run `{self.prog} --help`.")

    def print_help(self, file: Any = None) -> None:
        # argparse's own ignores a failure to write.
        print(self.format_help(), end="", file=file)


def parser_for(verb: str | None) -> Parser:
    """The parser of a verb, or of the port itself, which has no verb."""
    module = importlib.import_module(f"vllm_fork.cli.{VERBS[verb][0] if verb else 'port'}")
    verbs = "\n".join(f"  {name:10}{summary}" for name, (_, summary) in VERBS.items())
    parser = Parser(
        prog=f"{program()} {verb or ''}".strip(),
        description=module.__doc__,
        epilog=None if verb else f"other commands:\n{verbs}\n\n-C DIR, given first, names the fork.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.set_defaults(run=module.run)
    module.configure(parser)
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="log each step and git command to stderr"
    )
    return parser


def _leading_options(argv: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """The options that come before the verb, and the arguments that are left."""
    options = argparse.Namespace(directory=None, verbose=False)
    while True:
        match argv:
            case ["-v" | "--verbose", *argv]:
                options.verbose = True
            case ["-C", directory, *argv]:
                options.directory = Path(directory).absolute()
            case ["-C"]:
                raise BadInput("-C needs a folder.", f"Run `{program()} -C DIR status`.")
            case ["--json", verb, *rest] if verb in VERBS:
                return options, [verb, "--json", *rest]
            case _:
                return options, argv


def _dispatch(argv: list[str]) -> int:
    options, argv = _leading_options(argv)
    progress.install(Terminal(options.verbose))
    verb = None
    if argv and argv[0] in VERBS:
        verb, *argv = argv
    # `accept` also measures on hosts with no index, so it asks for the libraries only to build an arm.
    if verb != "accept":
        use_libraries()
    try:
        args = parser_for(verb).parse_args(argv, options)
        progress.install(Terminal(args.verbose))
        return int(args.run(args))
    finally:
        # Also after --help, which leaves by SystemExit. A failure to write must not wait until Python exits.
        sys.stdout.flush()


def _from_os(error: OSError) -> ForkError:
    place = f": {error.filename}" if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        hint = "Free some space, or point XDG_CACHE_HOME at a larger disk, then run the command again."
        return CannotRun(f"The disk is full{place}.", hint)
    return CannotRun(f"{error.strerror or error}{place}.", "Fix that, then run the command again.")


def _prepare_streams() -> None:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            # The caller closed it. /dev/null stays open for as long as the process runs.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        stream = getattr(sys, name)
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _drop_unwritable_output() -> None:
    """Python would try again at exit, print the exception, and change the exit code to 120."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _report(failure: ForkError, as_json: bool) -> None:
    with suppress(OSError):
        say_error(failure.message, failure.hint)
    if as_json:
        with suppress(OSError):
            print(json.dumps({"error": failure.message, "hint": failure.hint}))


def _run(argv: list[str], raise_bugs: bool) -> int:
    try:
        return _dispatch(argv)
    except KeyboardInterrupt:
        hint = f"Run `{program()} status` to see where things stand."
        _report(ForkError("Interrupted.", hint), as_json=False)
        return Exit.INTERRUPTED
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except OSError as error:
        failure = _from_os(error)
    except ForkError as error:
        failure = error
    except Exception as error:
        if raise_bugs:
            raise
        hint = "Run `port.py status`. Please report it, from a run with VLLM_FORK_TRACEBACK=1."
        failure = CannotRun(f"The tool has a bug: {type(error).__name__}: {error}", hint)
    _report(failure, as_json="--json" in argv)
    return failure.exit_code


def _collect_garbage_rarely() -> None:
    """A port keeps many syntax trees alive, and by default Python would spend much of it revisiting them."""
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)


def main(argv: list[str] | None = None) -> int:
    # A program that calls `main` with arguments wants the exception; a person wants a sentence.
    raise_bugs = argv is not None or bool(os.environ.get("VLLM_FORK_TRACEBACK"))
    if argv is None:
        _collect_garbage_rarely()
    _prepare_streams()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _run(sys.argv[1:] if argv is None else argv, raise_bugs)
    finally:
        _drop_unwritable_output()
