"""The report, for people."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from vllm_fork.accept.checks import MATRIX, decode
from vllm_fork.accept.checks.comparison import with_range
from vllm_fork.accept.checks.verdict import FAIL, NO_CLAIM, PASS, UNPROVEN, unique
from vllm_fork.accept.judgement import evidence_for, profiles_of
from vllm_fork.accept.records import CheckRecord, JoinedProfile, RunRecord
from vllm_fork.accept.runs import loads_of
from vllm_fork.markdown import code, prose, table, text
from vllm_fork.progress import count

_NO_PLOTS = "There are no plots, since matplotlib was missing. `port.py accept --merge FOLDER` adds them."
_TOGETHER = " The arms were up together, and were loaded in turn."
_IN_TURN = " One arm was up at a time, and they took turns to go first."
_COLD_CACHES = " Kernel caches are empty at each boot."
_WARM_CACHES = " Kernel caches are kept between boots, for each arm."


def hardware(runs: Sequence[RunRecord]) -> str:
    if all(arm["kind"] == "url" for arm in runs[0]["arms"]):
        return "running servers"  # This machine's would say nothing about theirs.
    if all(run["not_served"] or run["checks"] == [MATRIX] for run in runs):
        return "settings only"
    host = max(runs, key=lambda run: bool(run["visits"]))["host"]
    gpus = [f"{number} x {gpu}" if number > 1 else gpu for gpu, number in Counter(host["cards"]).items()]
    return ", ".join(gpus) or "CPU"


def outcome(checks: Sequence[CheckRecord]) -> str:
    found = Counter(check["status"] for check in checks)
    return ", ".join(f"{found[status]} {status}" for status in (FAIL, PASS, NO_CLAIM, UNPROVEN))


def cautions(runs: Sequence[RunRecord]) -> Iterator[str]:
    """What a reader must know before trusting the checks."""
    if not all(run["finished"] for run in runs):
        yield "A run was interrupted, so this has fewer measurements than were planned."
    for a, b in (evidence_for(runs, profile).sides for profile in profiles_of(runs)):
        for x, y in zip(a.facts("model")[:1], b.facts("model"), strict=False):
            if x != y:
                yield f"The models have different names: {a.name} serves {x}, and {b.name} serves {y}."


def unproven_by_reason(checks: Sequence[CheckRecord]) -> dict[str, list[str]]:
    reasons: dict[str, list[str]] = {}
    for check in (check for check in checks if check["status"] == UNPROVEN):
        reasons.setdefault(check["summary"], []).append(check["name"])
    return reasons


def _arms(runs: Sequence[RunRecord]) -> str:
    rows = []
    evidence = [evidence_for(runs, profile) for profile in profiles_of(runs)]
    for at, (role, arm) in enumerate(zip(("Baseline", "Candidate"), runs[0]["arms"], strict=True)):
        sides = [each.sides[at] for each in evidence]
        facts = [arm["about"], *unique(f"vLLM {x}" for side in sides for x in side.facts("version"))]
        facts += unique(f"serving {x}" for side in sides for x in side.facts("model"))
        if arm["code"]:
            facts.append(f"code {arm['code'][:12]}")
        rows.append([role, text(arm["name"]), code(arm["typed"]), text("; ".join(filter(None, facts)))])
    return table(["Arm", "Name", "Given as", "Is"], rows)


def _note(note: str) -> str:
    """At the start of a quoted line, these marks would begin a heading or a list."""
    return "> " + re.sub(r"^(\d+(?=[.)](?: |$))|(?=[#+-]))", r"\1\\", prose(note))


def _startup(runs: Sequence[RunRecord]) -> Iterator[str]:
    """Each arm's KV pool and boot times."""
    rows = []
    profiles = profiles_of(runs)
    for profile in profiles:
        for side in evidence_for(runs, profile).sides:
            boots = side.by_warmth("boot") if side.is_launched else {}
            columns = [side.facts("kv_pool")]
            columns += [[boot["ready"] for boot in boots.get(warmth, ())] for warmth in ("cold", "warm")]
            name = f"{side.name}, {profile['name']}" if len(profiles) > 1 else side.name
            if any(columns):
                rows.append([text(name), *(with_range(values) if values else "" for values in columns)])
    if rows:
        yield table(["Arm", "KV pool, tokens", "Cold boot to ready, s", "Warm boot to ready, s"], rows)


def _table(rows: Sequence[Sequence[str]]) -> str:
    header, *body = ([text(cell) for cell in row] for row in rows)
    return table(header, body)


def _decode_tables(checks: Sequence[CheckRecord]) -> Iterator[str]:
    measured = [check for check in checks if check["check"] == decode.NAME and check["tables"]]
    for check in measured:
        if len(measured) > 1:
            yield f"Profile {code(check['profile'])}:"
        yield _table(check["tables"][0])


def _profile(runs: Sequence[RunRecord], profile: JoinedProfile) -> str:
    sides = evidence_for(runs, profile).sides
    line = f"- Profile {code(profile['name'])}"
    if launch := shlex.join([*profile["env"], *filter(None, [profile["model"]]), *profile["args"]]):
        line += f": {code(launch)}"
    visits = [f"{count(len(s.visits), 'boot' if s.is_launched else 'visit')} of {s.name}" for s in sides]
    line += f". {text(', '.join(visits))}."
    traffic = profile["traffic"]
    if not traffic:
        return line
    if any(side.data("speed") for side in sides):
        line += f" Each has {traffic['rounds']} rounds of {traffic['tokens']} tokens a request,"
        line += f" for 1 and {traffic['batch']} requests at once."
    line += _TOGETHER if profile["together"] else _IN_TURN
    if any(side.is_launched for side in sides):
        line += _COLD_CACHES if profile["cold_kernel_cache"] else _WARM_CACHES
    return line


def _method(runs: Sequence[RunRecord]) -> Iterator[str]:
    for host in (run["host"] for run in runs):
        gpus = "no GPU"
        if host["cards"]:
            gpus = f"{', '.join(host['cards'])} (driver {host['driver']})"
        yield text(f"Measured from: {gpus}, {host['cores']} cores of {host['cpu']}, Python {host['python']}.")
    if any(run["visits"] for run in runs):
        yield "A figure is the median of the boots' medians, with the lowest and highest boot in brackets."
        yield "A ratio is that of the boots' geometric means. Equal arms get a claim in under 1% of runs."
    for run in runs:
        if run.get("at_once", 1) > 1:
            yield f"{run['at_once']} boots of each arm started at once, which makes every boot slower."
        for load in loads_of(run):
            prompt = f"{load.shared:,} shared and {load.own:,} own prompt tokens"
            extent = f"{count(load.arrivals, 'arrival')} of each group, {count(load.rounds, 'round')}"
            yield text(f"{load.label}: {prompt}, {load.tokens:,} to generate, {extent}.")
    yield f"Raw measurements, not kept in git: {', '.join(map(_run_file, runs))}."


def _run_file(run: RunRecord) -> str:
    name = code(f"run-{run['id']}.json")
    return name if run["finished"] else f"{name} (interrupted)"


def _overview(checks: Sequence[CheckRecord]) -> Iterator[str]:
    """One table, or one for each profile."""
    has_several = len({check["profile"] for check in checks if "profile" in check}) > 1
    tables: dict[str, list[list[str]]] = {}
    for check in (check for check in checks if check["status"] != UNPROVEN):
        if not has_several:
            title = "Check"
        elif "profile" in check:
            title = f"Profile {code(check['profile'])}"
        else:
            title = "Settings"
        status = check["status"].replace(FAIL, "**fail**")
        row = [text(check["name"].rpartition("/")[2]), status, prose(check["summary"])]
        tables.setdefault(title, []).append(row)
    yield from (table([title, "Status", "Finding"], rows) for title, rows in tables.items())


def _section(check: CheckRecord) -> Iterator[str]:
    yield f"### {text(check['name'])}: {check['status']}"
    yield prose(check["summary"])
    if check["check"] != decode.NAME:  # Its table opens the report.
        yield from map(_table, check.get("tables", ()))
    if check.get("details"):
        yield "\n".join(f"- {prose(line)}" for line in check["details"])


def _parts(
    runs: Sequence[RunRecord], checks: Sequence[CheckRecord], plots: dict[str, str] | None
) -> Iterator[str]:
    a, b = (arm["name"] for arm in runs[0]["arms"])
    yield f"# Acceptance: {text(b)} against {text(a)} ({text(hardware(runs))})"
    yield f"{count(len(checks), 'check')}: {outcome(checks)}."
    yield from map(prose, unique(cautions(runs)))
    yield from (_note(note) for note in unique(run["note"] for run in runs) if note)
    yield _arms(runs)
    yield from _decode_tables(checks)
    yield from _startup(runs)
    yield from _overview(checks)
    if plots is None:
        yield _NO_PLOTS
    else:
        yield from (f"![{text(caption)}]({file})" for file, caption in plots.items())
    yield "## Still unproven"
    reasons = unproven_by_reason(checks).items()
    yield "\n".join(f"- {', '.join(map(code, names))}: {prose(why)}" for why, names in reasons) or "Nothing."
    yield "## Method"
    lines = [_profile(runs, profile) for profile in profiles_of(runs)]
    yield "\n".join(lines + [f"- {line}" for line in unique(_method(runs))])
    if detailed := [check for check in checks if check.get("tables") or check.get("details")]:
        yield "## Details"
        yield from (part for check in detailed for part in _section(check))


def report_page(
    runs: Sequence[RunRecord], checks: Sequence[CheckRecord], plots: dict[str, str] | None
) -> str:
    """`plots` maps files to captions. None means that they could not be drawn."""
    return "\n\n".join(_parts(runs, checks, plots)) + "\n"
