"""A fork of made-up releases, driven as its user would drive it."""

import io
import json
import os
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import vllm_fork
from vllm_fork.cli.main import main

PORT_PY = Path(vllm_fork.__file__).resolve().parents[1] / "port.py"
AUTHOR = ("-c", "user.name=Tester", "-c", "user.email=tester@example.invalid")


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def outcomes(self):
        return {topic["name"]: topic["outcome"] for topic in self.json["topics"]}


def call(*words):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        code = main([str(word) for word in words])
    return Result(code, out.getvalue(), err.getvalue())


def git(folder, *args, stdin=None):
    done = subprocess.run(["git", "-C", folder, *AUTHOR, *args], capture_output=True, input=stdin)
    assert done.returncode == 0, done.stderr.decode()
    return os.fsdecode(done.stdout).removesuffix("\n")


def source(text):
    return dedent(text).removeprefix("\n") if isinstance(text, str) else text


def files_under(folder, skip=("engine", ".git")):
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    named = {path.relative_to(folder).as_posix(): path for path in paths}
    return {name: path.read_bytes() for name, path in named.items() if name.split("/")[0] not in skip}


class Workspace:
    def __init__(self, root, index):
        self.root, self.index = root, index
        self.engine = root / "engine"

    def release(self, version, files, **options):
        files = {"vllm/__init__.py": "", **{path: source(text) for path, text in files.items()}}
        self.index.publish(version, files, **options)

    def start(self, *releases):
        """Publishes these as v1.0, v2.0 and so on, and starts the fork on the first."""
        for number, files in enumerate(releases, 1):
            self.release(f"{number}.0", files)
        self("init", "v1.0")
        return self

    def __call__(self, *words, code=0):
        result = call("-C", self.root, *words)
        assert code is None or result.code == code, result.out + result.err
        return result

    def command(self, *words):
        return [sys.executable, str(PORT_PY), "-C", str(self.root), *words]

    def git(self, *args, stdin=None):
        return git(self.engine, *args, stdin=stdin)

    @property
    def head(self):
        return self.git("rev-parse", "HEAD")

    def read(self, path):
        return (self.engine / path).read_text()

    def write(self, path, content):
        file = self.engine / path
        file.parent.mkdir(parents=True, exist_ok=True)
        content = source(content)
        file.write_bytes(content.encode() if isinstance(content, str) else content)

    def edit(self, path, old, new):
        assert self.read(path).count(old) == 1, self.read(path)
        (self.engine / path).write_text(self.read(path).replace(old, new))

    def commit(self, name, *trailers):
        trailers = [f"Topic: {name}", "Upstream-Status: Pending", *trailers]
        if not any(each.startswith("Test:") for each in trailers):
            trailers.append("Test: none [made up]")
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", f"Fix {name}\n\nWhy.\n\n" + "\n".join(trailers))

    def topic(self, name, path, old, new, *trailers):
        """One edit as a saved topic."""
        self.edit(path, old, new)
        self.commit(name, *trailers)
        self("save")

    def amend(self, path, old, new):
        self.edit(path, old, new)
        self.git("commit", "-qa", "--amend", "--no-edit")
        self("save")

    def files(self):
        return files_under(self.root)

    def topics(self):
        return files_under(self.root / "topics")

    def state(self):
        """Everything that a user could see change."""
        refs = self.git("for-each-ref", "refs/heads"), self.git("status", "--porcelain", "--branch")
        return self.files(), files_under(self.engine, [".git"]), self.head, refs

    def clone(self, name):
        """What a colleague gets: everything but engine/."""
        root = self.root.with_name(name)
        shutil.copytree(self.root, root, ignore=shutil.ignore_patterns("engine"))
        return Workspace(root, self.index)
