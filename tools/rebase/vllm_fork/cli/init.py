"""Start a fork with engine/ checked out: an empty one, or one with the commits of a branch as its topics."""

import argparse
from pathlib import Path
from typing import Any

from vllm_fork.cli.import_ import arrivals_json, show_arrivals
from vllm_fork.cli.screen import say, say_json
from vllm_fork.errors import BadInput, Exit
from vllm_fork.git.remotes import local_path
from vllm_fork.intake.adoption import adopt, find_branch, release_under
from vllm_fork.intake.importer import Arrival, stacked
from vllm_fork.progress import count, note
from vllm_fork.series.fork import Upstream
from vllm_fork.series.init import require_room, start_fork
from vllm_fork.system.redaction import without_login


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "tag",
        nargs="?",
        metavar="TAG",
        help="the release: v0.33.0, 0.33.0 or latest; with --upstream, any revision",
    )
    add(
        "--upstream", metavar="URL_OR_PATH", help="take releases from this git repository, not from the index"
    )
    add("--from-branch", metavar="BRANCH", help="adopt this branch's own commits; TAG defaults to its base")
    add(
        "--repo",
        metavar="URL_OR_PATH",
        help="where BRANCH is (default: the --upstream clone, else the one here)",
    )
    add("--name", default="fork", help="the fork's name in version numbers (default: fork)")
    add("--package", default="vllm", help="upstream's name on the index (default: vllm)")
    add("--json", action="store_true", help="print one JSON object")


def _location(given: str | None) -> str | None:
    if given is not None and (not given.strip() or given.startswith("-")):
        raise BadInput(f"{without_login(given)!r} is neither a URL nor a path.", "Name a git repository.")
    return given and str(local_path(given, Path.cwd()) or given)


def run(args: argparse.Namespace) -> int:
    if args.tag is None and args.from_branch is None:
        raise BadInput("init needs a TAG.", "Name a release such as v0.33.0, or `latest`.")
    if args.repo is not None and args.from_branch is None:
        raise BadInput("--repo goes with --from-branch.", "To take releases from git, use --upstream.")
    root, location = (args.directory or Path.cwd()).resolve(), _location(args.upstream)
    require_room(root)
    source, arrivals = Upstream(args.package, git=location).source(root), list[Arrival]()
    facts: dict[str, Any] = {}
    if args.from_branch is None:
        release = source.fetch(source.resolve(args.tag))
    else:
        named = None if args.tag is None else source.fetch(source.resolve(args.tag))
        branch = find_branch(args.from_branch, _location(args.repo), source, named)
        release = named or release_under(branch, source)
        arrivals, facts = adopt(branch, release), {"base": branch.base}
        own, base = count(len(branch.own), "commit"), branch.holder.pin_of(branch.base).tag
        carried = f" They are carried to {release.tag}, and the rest is left." * (base != release.tag)
        note(f"{branch.name} in {branch.mirror.name} has {own} on {base}.{carried}")
    upstream = Upstream(args.package, git=location and without_login(location))
    if upstream.git != location:
        note("The URL's login is not written to fork.toml. Give it to git's credential helper for later.")
    fork = start_fork(
        root, release, upstream, args.name, (lambda e: stacked(e, e.series(), arrivals)) if arrivals else None
    )
    if args.json:
        say_json({"pin": release.tag, "engine": str(fork.engine_path)} | facts | arrivals_json(arrivals))
    else:
        show_arrivals(arrivals)
        say(f"Started a fork of {release.tag} in {root}.")
        say("Make one commit per fix in engine/, then run `port.py save`.")
    return Exit.DONE
