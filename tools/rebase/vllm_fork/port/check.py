"""All that `check` looks at: the stored series, its cuts, and whether anything is unsaved."""

from vllm_fork.findings import Finding
from vllm_fork.port.ledger import Ledger
from vllm_fork.series.checkout import stored_series, sync_state
from vllm_fork.series.fork import Fork
from vllm_fork.series.imports import broken_imports_in
from vllm_fork.series.lint import lint
from vllm_fork.series.reverts import reverts_in
from vllm_fork.series.session import opened_as_is, require_no_stop
from vllm_fork.series.topic import Series


def check_fork(fork: Fork) -> tuple[Series, list[Finding]]:
    with opened_as_is(fork) as engine:
        require_no_stop(engine)
        series = stored_series(engine) if fork.layout.has_patches else engine.series()
        ledger = Ledger(fork.home)
        findings = lint(fork, engine.store, series, set(ledger.retired_at(series.pin)), ledger.pins())
        findings += reverts_in(engine, series)
        findings += broken_imports_in(engine.store, series)
        if sync_state(engine).new_commits:
            message = "engine/ has commits that topics/ lacks."
            findings.append(Finding("unsaved", "error", "engine", 1, "", message, fix="Run `port.py save`."))
    return series, findings
