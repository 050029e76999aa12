"""What a run file holds, and the one function that checks it.

These are TypedDicts with a checker of their own, and not msgspec Structs, because runs are measured and
merged on hosts that have none of the tool's libraries. Each class with `total=False` holds the keys that may
be missing: those that only some visits have, and those that came after the first release.
"""

from types import UnionType
from typing import Any, TypedDict, cast, get_args, get_origin, get_type_hints, is_typeddict

from vllm_fork.accept.replies import Json


class HostRecord(TypedDict):
    cards: list[str]  # The GPUs' names.
    driver: str | None
    cpu: str
    cores: int | None
    system: str
    python: str


class ArmRecord(TypedDict):
    name: str
    kind: str
    typed: str  # As the user gave it.
    about: str
    code: str | None


class ProfileRecord(TypedDict):
    name: str
    digest: str
    model: str | None
    env: list[str]
    args: list[str]
    cold_kernel_cache: bool
    traffic: Json | None  # A `Traffic`, once the first boot has chosen it.


class _StepOutcome(TypedDict, total=False):
    """A step that failed has neither."""

    data: Any  # Only the step's own checks know its shape.
    not_offered: str


class StepRecord(_StepOutcome):
    requests: int
    failed: int
    errors: list[str]


class _VisitExtras(TypedDict, total=False):
    cold: bool  # Whether the boot had to fill its caches.
    boot_error: str
    log: list[str]  # The server's last lines, after a failure.
    compiles: Json
    run: str  # The run's id. It is not stored, but added when runs are joined.


class VisitRecord(_VisitExtras):
    arm: int  # 0 is the baseline, and 1 the candidate.
    profile: str
    boot: int
    steps: dict[str, StepRecord]


class _RunExtras(TypedDict, total=False):
    pin: str | None
    at_once: int
    loads: list[Json]  # Each is a `Load`.


class RunRecord(_RunExtras):
    format: int
    id: str
    note: str
    host: HostRecord
    arms: list[ArmRecord]
    profiles: list[ProfileRecord]
    together: bool
    checks: list[str]
    require: list[str]
    tolerance: dict[str, float]
    not_served: str | None  # Why no server was started.
    finished: bool
    visits: list[VisitRecord]
    matrix: list[Json | None]  # For each arm.


class JoinedProfile(ProfileRecord):
    """A profile with what its run says about it."""

    together: bool


class _CheckExtras(TypedDict, total=False):
    """The matrix's checks lack these."""

    profile: str
    tables: list[list[list[str]]]
    figures: list[Json]


class CheckRecord(_CheckExtras):
    """A row of checks.json."""

    name: str
    check: str
    status: str
    summary: str
    details: list[str]


def data_of(visit: VisitRecord, step: str) -> Any:
    """None unless the visit finished that step."""
    result = visit["steps"].get(step)
    return result.get("data") if result else None


def _check_record(value: object, kind: Any, place: str) -> None:
    """Unknown keys pass, since a later tool may add some within one format."""
    if not isinstance(value, dict):
        raise ValueError(f"{place} is not an object")
    for key, hint in get_type_hints(kind).items():
        if key in value:
            _check(value[key], hint, f"{place}.{key}")
        elif key in kind.__required_keys__:
            raise ValueError(f"{place} lacks {key!r}")


def _check(value: Any, kind: Any, place: str) -> None:
    if kind is Any:
        return
    if is_typeddict(kind):
        _check_record(value, kind, place)
        return
    if isinstance(kind, UnionType):  # Always `X | None`.
        if value is not None:
            _check(value, get_args(kind)[0], place)
        return
    wanted = get_origin(kind) or kind
    is_whole_float = wanted is float and type(value) is int
    if type(value) is not wanted and not is_whole_float:
        raise ValueError(f"{place} is {type(value).__name__}, and should be {wanted.__name__}")
    if wanted is list:
        for at, item in enumerate(value):
            _check(item, get_args(kind)[0], f"{place}[{at}]")
    elif wanted is dict:
        for key, item in value.items():
            _check(item, get_args(kind)[1], f"{place}.{key}")


def decode_run(value: Json) -> RunRecord:
    """Returns the same object, so that it is written back unchanged. A ValueError names what is wrong."""
    _check(value, RunRecord, "$")
    return cast(RunRecord, value)
