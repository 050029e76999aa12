"""The commands that turn an export into a pull request. They are printed, and never run."""

import shlex
from pathlib import Path

from vllm_fork.git.remotes import local_path
from vllm_fork.series.fork import Fork
from vllm_fork.ship.export.body import BODY
from vllm_fork.ship.export.mail import title_of
from vllm_fork.ship.export.topic import Export
from vllm_fork.system.redaction import without_login
from vllm_fork.upstream.release import Pin
from vllm_fork.upstream.versions import tag_of

_UPSTREAM = "https://github.com/vllm-project/vllm.git"


def _upstream_of(fork: Fork) -> str:
    location = fork.config.upstream.git
    if not location:
        return _UPSTREAM
    return str(local_path(location, fork.root) or without_login(location))


def commands_for(fork: Fork, export: Export, folder: Path, onto: Pin | None) -> list[str]:
    name = export.topic.name
    if onto and onto.commit and not tag_of(onto.tag):
        commands = [["git", "switch", "--no-track", "-c", name, onto.commit]]
    else:
        # A release's tag is on a side branch, whose commits a pull request into main would carry.
        commands = [
            ["git", "fetch", _upstream_of(fork), "main"],
            ["git", "switch", "--no-track", "-c", name, "FETCH_HEAD"],
        ]
    commands += [
        ["git", "am", "-3", *(str(folder / patch) for patch in export.patches)],
        ["git", "push", "-u", "origin", name],
        ["gh", "pr", "create", "--title", title_of(export.topic), "--body-file", str(folder / BODY)],
    ]
    return [shlex.join(command) for command in commands]
