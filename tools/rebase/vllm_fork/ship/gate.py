"""The check before a tree goes out as a wheel, an image or a publication."""

from vllm_fork.errors import ForkError
from vllm_fork.port.record import deployment_errors
from vllm_fork.progress import at_most, count, first_of, note
from vllm_fork.series.fork import CONFIG, Fork
from vllm_fork.testing.evidence import Assessment, damage_in

OVERRIDE = "--allow-unproven"
_MAX_LISTED = 5


def _listed(lines: list[str]) -> str:
    return "".join(f"\n  {line}" for line in at_most(lines, _MAX_LISTED))


def _why_untested(found: Assessment) -> str:
    if found.topics:
        return f"The tests of {first_of(found.untested)} have not run on this tree."
    if found.tests == "stale":
        return "This tree is untested: it has changed since the topics' tests last ran."
    if found.untested:
        return "This tree is untested: the topics' tests have not run on it."
    return "This tree is untested: no topic has a test."


def _next_step(found: Assessment) -> str:
    return "Run `port.py test`." if found.untested else "Name each topic's tests in its `Test:` trailer."


def _warn_of_deployment(fork: Fork) -> None:
    """Those files are not in what goes out, and may have been fixed since the port. So this only warns."""
    if errors := deployment_errors(fork):
        lines = [f"{error.path}:{error.line}: {error.message}" for error in errors]
        note(
            f"warning: The last port found {count(len(errors), 'error')} in your deployment files."
            f"{_listed(lines)}\nFix them before deploying. `port.py {fork.config.pin.tag}` checks them again."
        )


def require_fit_to_ship(fork: Fork, found: Assessment, allow_unproven: bool) -> None:
    """A failure refuses. A tree without results warns, or refuses if fork.toml asks for that."""
    config = fork.config
    _warn_of_deployment(fork)
    if found.test_failures:
        problem = f"The tests failed on this tree.{_listed(found.test_failures)}"
        hint = "Fix that, and run `port.py test`."
    elif found.scan_errors:
        problem = f"The last port or scan found errors in this tree.{_listed(found.scan_errors)}"
        hint = "Fix them, and run `port.py scan`."
    elif found.tests == "passed":
        return
    elif damage := damage_in(fork.home, config.pin.tag):
        problem = f"{damage.message} It may have recorded a failure of this tree."
        hint = damage.hint
    elif config.require_tests:
        problem = _why_untested(found)
        hint = f"{CONFIG} has `require_tests = true`. {_next_step(found)}"
    else:
        note(f"warning: {_why_untested(found)} {_next_step(found)}")
        return
    if not allow_unproven:
        raise ForkError(problem, f"{hint} To go on anyway, add {OVERRIDE}.")
    note(f"warning: {problem}")
