"""The commands that turn an export into a pull request. They are printed, and never run."""

import shlex
from pathlib import Path

from vllm_fork.ship.export.body import BODY
from vllm_fork.ship.export.mail import title_of
from vllm_fork.ship.export.topic import Export
from vllm_fork.upstream.release import Pin
from vllm_fork.upstream.versions import tag_of

_UPSTREAM = "https://github.com/vllm-project/vllm.git"


def commands_for(export: Export, folder: Path, onto: Pin | None, git_upstream: str | None) -> list[str]:
    name = export.topic.name
    if onto and onto.commit and not tag_of(onto.tag):
        commands = [["git", "switch", "--no-track", "-c", name, onto.commit]]
    else:
        # A release's tag is on a side branch, whose commits a pull request into main would carry.
        commands = [
            ["git", "fetch", git_upstream or _UPSTREAM, "main"],
            ["git", "switch", "--no-track", "-c", name, "FETCH_HEAD"],
        ]
    commands += [
        ["git", "am", "-3", *(str(folder / patch) for patch in export.patches)],
        ["git", "push", "-u", "origin", name],
        ["gh", "pr", "create", "--title", title_of(export.topic), "--body-file", str(folder / BODY)],
    ]
    return [shlex.join(command) for command in commands]
