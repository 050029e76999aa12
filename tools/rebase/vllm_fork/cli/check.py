"""Check that topics/ applies, that each topic has its trailers, and that UPSTREAM.md is up to date."""

import argparse

from vllm_fork.cli.screen import say, say_findings, say_json
from vllm_fork.errors import Exit
from vllm_fork.findings import Finding
from vllm_fork.port.ledger import Ledger
from vllm_fork.progress import count
from vllm_fork.series.checkout import stored_series, sync_state
from vllm_fork.series.fork import Fork
from vllm_fork.series.lint import lint
from vllm_fork.series.reverts import reverts_in
from vllm_fork.series.session import opened_as_is, require_no_stop


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    fork = Fork.find(args.directory)
    with opened_as_is(fork) as engine:
        require_no_stop(engine)
        series = engine.series() if fork.standalone else stored_series(engine)
        ledger = Ledger(fork.home)
        findings = lint(fork, engine.store, series, set(ledger.retired_at(series.pin)), ledger.pins())
        findings += reverts_in(engine, series)
        if sync_state(engine).new_commits:
            message = "engine/ has commits that topics/ lacks."
            findings.append(Finding("unsaved", "error", "engine", 1, "", message, fix="Run `port.py save`."))
    if args.json:
        say_json({"findings": [finding.to_json() for finding in findings]})
    else:
        say_findings(findings)
        topics = count(len(series.topics), "topic")
        say(f"Checked {topics} on {series.pin.tag}: {count(len(findings), 'finding')}.")
    return Exit.FINDINGS if any(each.severity == "error" for each in findings) else Exit.DONE
