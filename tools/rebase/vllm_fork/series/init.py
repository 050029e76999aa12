"""Starting a fork."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from vllm_fork.errors import BadInput
from vllm_fork.git.objects import to_bytes
from vllm_fork.series.checkout import create_engine
from vllm_fork.series.engine import Engine
from vllm_fork.series.fork import CONFIG, Config, Fork, Upstream, parse_config
from vllm_fork.series.layout import STANDALONE_HOME
from vllm_fork.series.save import save
from vllm_fork.series.session import locked
from vllm_fork.series.topic import Series
from vllm_fork.series.topics_folder import TopicsFolder
from vllm_fork.series.upstream_page import UPSTREAM_MD, present_page, updated_page
from vllm_fork.system.files import read_text, write_whole
from vllm_fork.upstream.release import Release

_GIT_RULES = {".gitignore": ["/engine/"], ".gitattributes": ["topics/** -text", "ports/cuts/** -text"]}


def _with_lines(file: Path, wanted: list[str]) -> bytes:
    lines = read_text(file).splitlines() if file.exists() else []
    return "".join(f"{line}\n" for line in lines + [line for line in wanted if line not in lines]).encode()


def require_room(root: Path) -> None:
    for taken in (CONFIG, f"{STANDALONE_HOME}/{CONFIG}", "topics/series", "engine"):
        if (root / taken).exists():
            raise BadInput(f"{root} already has {taken}.", "Name another folder with -C DIR.")
    if root.exists() and not root.is_dir():
        raise BadInput(f"{root} is not a folder.", "Name another with -C DIR.")


def start_fork(
    root: Path,
    release: Release,
    upstream: Upstream,
    name: str,
    first_topics: Callable[[Engine], Series] | None = None,
) -> Fork:
    """A fork with engine/ checked out. If that fails, the folder is left as it was."""
    require_room(root)
    config = Config(name, 1, upstream, release.pin, wheels=upstream.wheel_hashes(release.pin)).render()
    parse_config(config)
    page = updated_page(present_page(root), Series(release.pin, release.commit, ()))
    files = {path: _with_lines(root / path, lines) for path, lines in _GIT_RULES.items()}
    files |= {path: data or b"" for path, data in TopicsFolder(root).files_for({}).items()}
    files |= {UPSTREAM_MD: to_bytes(page), CONFIG: config.encode()}
    with ExitStack() as undo:
        for folder in (root, root / "topics"):
            if not folder.exists():
                folder.mkdir(parents=True)
                undo.callback(shutil.rmtree, folder, ignore_errors=True)
        with locked(root):
            for path, data in files.items():
                file = root / path
                if file.exists():
                    undo.callback(file.write_bytes, file.read_bytes())
                else:
                    undo.callback(file.unlink, missing_ok=True)
                write_whole(file, data)
            fork = Fork(root)
            create_engine(fork, fork.engine_path)
            undo.callback(shutil.rmtree, fork.engine_path, ignore_errors=True)
            if first_topics:
                engine = Engine(fork)
                save(engine, first_topics(engine), "init")
        undo.pop_all()
    return fork
