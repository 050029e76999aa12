"""A fork in a git repository, whose branches stand for its people."""

import subprocess

from support.workspace import AUTHOR, git


class Team:
    def __init__(self, fork):
        self.fork = fork

    def start(self, top=None):
        git(top or self.fork.root, "init", "-q", "-b", "main")
        self.commit()
        return self

    def git(self, *args):
        return git(self.fork.root, *args)

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "Work")

    def switch(self, *args):
        self.git("switch", "-q", *args)
        self.fork("checkout")

    def diverge(self, ours, theirs):
        """Does `theirs` on the branch of that name, and then `ours` on main."""
        self.git("switch", "-qc", "theirs")
        theirs()
        self.commit()
        self.switch("main")
        ours()
        self.commit()

    def conflicts(self, *args):
        """Runs a git command, and tells whether it stopped."""
        command = ["git", "-C", self.fork.root, *AUTHOR, "-c", "core.editor=true", *args]
        return subprocess.run(command, capture_output=True).returncode != 0

    def merge(self, ours, theirs, code=0):
        self.diverge(ours, theirs)
        self.conflicts("merge", "--no-commit", "theirs")
        return self.fork("merge", "--json", code=code).json

    def finish(self, *command):
        """Commits the result, and returns a colleague's new checkout of it."""
        assert not self.conflicts(*(command or ("commit",)))
        assert self.git("status", "--porcelain") == ""
        clone = self.fork.clone(f"clone-{self.git('rev-parse', 'HEAD')}")
        clone("check")
        assert clone.head == self.fork.head
        return clone

    def names(self):
        return [topic["name"] for topic in self.fork("status", "--json").json["topics"]]

    def commit_of(self, name):
        return self.fork.git("log", "--format=%H", "--grep", f"^Topic: {name}$")

    def edit(self, name, path, old, new, *options):
        self.fork.edit(path, old, new)
        self.fork.git("commit", "-qa", f"--fixup={self.commit_of(name)}")
        self.fork("save", *options)

    def _rewrite(self, path, old, new):
        file = self.fork.root / path
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new, 1))

    def _resave(self):
        self.fork("checkout")
        self.fork("save")

    def reword(self, name, old, new):
        self._rewrite(f"topics/{name}.patch", old, new)
        self._resave()

    def rename(self, name, new_name):
        self.reword(name, f"Topic: {name}\n", f"Topic: {new_name}\n")

    def arrange(self, *names):
        """Reorders the topics, and drops those that are not named."""
        (self.fork.root / "topics/series").write_text("".join(f"{name}.patch\n" for name in names))
        self._resave()
        for file in (self.fork.root / "topics").glob("*.patch"):
            if file.stem not in names:
                file.unlink()
