"""A made-up upstream with a real history."""

from support.workspace import git, source


class GitUpstream:
    def __init__(self, path, files=None):
        self.path = path
        if files is not None:
            path.mkdir()
            self.git("init", "-q", "-b", "main")
            self.git("config", "uploadpack.allowFilter", "true")
            self.commit("Begin", {"vllm/__init__.py": "", **files})

    def git(self, *args):
        return git(self.path, *args)

    @property
    def head(self):
        return self.git("rev-parse", "HEAD")

    def commit(self, subject, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(source(text))
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", subject)
        return self.head

    def edit(self, subject, old, new, path="vllm/a.py"):
        text = (self.path / path).read_text()
        assert text.count(old) == 1, text
        return self.commit(subject, {path: text.replace(old, new)})

    def release(self, tag, *picks):
        """An annotated tag on a side branch, which has these cherry-picks and a commit of its own."""
        branch = self.git("branch", "--show-current")
        self.git("checkout", "-q", "-b", f"releases/{tag}")
        for pick in picks:
            self.edit(*pick)
        commit = self.commit(f"Release {tag}", {"VERSION": f"{tag}\n"})
        self.git("tag", "-a", "-m", tag, tag)
        self.git("checkout", "-q", branch)
        return commit

    def clone(self, name, *options):
        git(self.path.parent, "clone", "-q", *options, self.path.as_uri(), name)
        return GitUpstream(self.path.with_name(name))
