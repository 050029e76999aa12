"""Check that topics/ applies, that each topic has its trailers, and that UPSTREAM.md is up to date."""

import argparse

from vllm_fork.cli.screen import say, say_findings, say_json
from vllm_fork.findings import exit_code_for
from vllm_fork.port.check import check_fork
from vllm_fork.progress import count
from vllm_fork.series.fork import Fork


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    series, findings = check_fork(Fork.find(args.directory))
    if args.json:
        say_json({"findings": [finding.to_json() for finding in findings]})
    else:
        say_findings(findings)
        topics = count(len(series.topics), "topic")
        say(f"Checked {topics} on {series.pin.tag}: {count(len(findings), 'finding')}.")
    return exit_code_for(findings)
