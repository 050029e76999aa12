"""Carrying one change, the difference between two trees, onto a third."""

from vllm_fork.code.changes import ChangeMap, Location, outline_in, outline_of_blob
from vllm_fork.code.outline import Outline, is_python
from vllm_fork.git.objects import EXECUTABLE, FILE, Entry, PathClash, Tree, to_bytes
from vllm_fork.merge.change import Change
from vllm_fork.merge.draft import Labels
from vllm_fork.merge.hunks import hunks_of
from vllm_fork.merge.pins import new_pins
from vllm_fork.merge.result import Conflict, How, Merge, Placement
from vllm_fork.merge.text import TextMerge
from vllm_fork.merge.uses import new_uses


def _is_text(tree: Tree, entry: Entry | None) -> bool:
    if entry is None:
        return True
    if entry.mode not in (FILE, EXECUTABLE):
        return False
    return b"\0" not in tree.store.read(entry.oid)[:8000]  # Git's own test.


class _Carry:
    def __init__(self, change: Change, onto: Tree, changes: ChangeMap | None, labels: Labels) -> None:
        self.change = change
        self.onto = onto
        self.changes = changes
        self.labels = labels
        self.merge = Merge(onto)
        self.text = TextMerge(onto, changes, placements=self.merge.placements, conflicts=self.merge.conflicts)
        self.edits: dict[str, Entry | None] = {}
        self.modes: dict[str, str] = {}

    def run(self) -> Merge:
        files = self.change.before.changes_to(self.change.after)
        renames = self._renames_of_changed_files(files)
        self.text.topic_files = {path: self.change.after for path, _, topic in files if topic}
        for path, base, topic in files:
            if path in renames:  # It is merged under its old name, and renamed afterwards.
                self._file(path, base, self.change.after.get(renames[path]))
            elif path not in renames.values():
                self._file(path, base, topic)
        self._write_drafts()
        self._change_modes()
        self._rename(renames)
        self.merge.tree = self._edited()
        if self.changes and not self.merge.conflicts and self.changes.old != self.changes.new:
            self._check_new_uses([path for path, base, _ in files if base])
        self._set_stages(renames)
        return self.merge

    def _merged_entry(self, path: str) -> Entry | None:
        return self.edits.get(path) or self.onto.get(path)

    def _write_drafts(self) -> None:
        if self.text.drafts:
            self.text.finish(self._edited())
        for path, draft in self.text.drafts.items():
            ours = self._merged_entry(path)
            oid = self.onto.store.write("blob", to_bytes(draft.text(self.labels)))
            self.edits[path] = Entry(ours.mode if ours else FILE, oid)

    def _change_modes(self) -> None:
        for path, mode in self.modes.items():
            if entry := self._merged_entry(path):
                self.edits[path] = entry._replace(mode=mode)

    def _rename(self, renames: dict[str, str]) -> None:
        """A file in conflict keeps its old name, which is the one that the conflict names."""
        conflicted = {conflict.marked_path for conflict in self.merge.conflicts}
        for old, new in renames.items():
            if old not in conflicted:
                self.edits[new] = self._merged_entry(old)
                self.edits[old] = None

    def _set_stages(self, renames: dict[str, str]) -> None:
        """The three versions of each file in conflict, for git's index."""
        for conflict in self.merge.conflicts:
            source = conflict.source.path
            base = self.change.before.get(source)
            ours = self.onto.get(conflict.marked_path)
            topic = self.change.after.get(renames.get(source, source))
            self.merge.stages[conflict.marked_path] = base, ours, topic

    def _check_new_uses(self, paths: list[str]) -> None:
        assert self.changes
        sources = {self.changes.file_home(path) or path: path for path in paths}
        merged = self.merge.tree
        self.merge.conflicts += new_uses(self.change.after, self.onto, merged, self.changes, sources)
        self.merge.conflicts += new_pins(self.change.before, self.change.after, merged, paths)

    def _renames_of_changed_files(
        self, files: list[tuple[str, Entry | None, Entry | None]]
    ) -> dict[str, str]:
        """Files that the topic renames and upstream edits: the edit goes with the file."""
        deleted = [
            path for path, base, topic in files if not topic and self.onto.get(path) not in (None, base)
        ]
        own = ChangeMap(self.change.before, self.change.after)
        homes = {path: own.file_home(path) for path in deleted}
        return {old: new for old, new in homes.items() if new and not self.onto.get(new)}

    def _edited(self) -> Tree:
        """An edit that needs one name as both a file and a folder is left out, and becomes a conflict."""
        while True:
            try:
                return self.onto.edited(self.edits)
            except PathClash as clash:
                for path in [path for path in self.edits if f"{path}/".startswith(f"{clash}/")]:
                    del self.edits[path]
                    self._conflict(
                        path, str(clash), "has a file where the topic has a folder, or the reverse"
                    )

    def _placed(self, path: str, home: str, how: How) -> None:
        self.merge.placements.append(Placement(Location(path, ""), Location(home, ""), how))

    def _conflict(self, path: str, home: str, reason: str) -> None:
        self.merge.conflicts.append(Conflict(Location(path, ""), path, reason, home))

    def _file(self, path: str, base: Entry | None, topic: Entry | None) -> None:
        home = path
        if base and not self.onto.get(path) and self.changes:
            home = self.changes.file_home(path) or path
        ours = self.onto.get(home)
        if ours == topic:
            self._placed(path, home, "absorbed")
        elif ours == base:
            self.edits[home] = topic
            self._placed(path, home, "same" if home == path else "moved")
        elif topic is None:
            self._conflict(path, home, "changed the file that the topic deletes")
        else:
            self._content(path, home, base, ours, topic)

    def _content(self, path: str, home: str, base: Entry | None, ours: Entry | None, topic: Entry) -> None:
        if base and ours and {base.mode, topic.mode, ours.mode} <= {FILE, EXECUTABLE}:
            only_the_topic_changes_the_mode = ours.mode == base.mode != topic.mode
            if only_the_topic_changes_the_mode:
                self.modes[home] = topic.mode
                self._placed(path, home, "same" if home == path else "moved")
            if base.oid == topic.oid:
                return
        if all(_is_text(self.onto, entry) for entry in (base, ours, topic)):
            self._text(path, home, base, ours, topic)
        else:
            self._binary(path, home, base, ours, topic)

    def _binary(self, path: str, home: str, base: Entry | None, ours: Entry | None, topic: Entry) -> None:
        if base and ours and ours.mode in (FILE, EXECUTABLE):
            upstream_changed_only_the_mode = base.oid == ours.oid
            if upstream_changed_only_the_mode and base.mode == topic.mode:
                self.edits[home] = ours._replace(oid=topic.oid)
                self._placed(path, home, "same")
                return
        if ours is None:  # The person gets the topic's version to decide on.
            self.edits[home] = topic
        self._conflict(path, home, "changed or removed this file, which is not text and cannot be merged")

    def _text(self, path: str, home: str, base: Entry | None, ours: Entry | None, topic: Entry) -> None:
        before = outline_in(self.change.before, path) or Outline("", is_python(path))
        after = outline_of_blob(self.onto.store, topic.oid, is_python(path))
        hunks = hunks_of(path, before, after)
        if base and hunks:
            self.text.add(hunks)
        elif ours and ours.oid == topic.oid:  # Both added the same text, with different modes.
            self.edits[home] = topic
            self._placed(path, home, "beside-edit")
        elif hunks:
            self.text.refuse(hunks[0], "added a different file of this name")
        elif ours:
            self._conflict(path, home, "added a different file of this name")
        else:
            self._conflict(path, home, "removed the file")


def carry(
    change: Change, onto: Tree, changes: ChangeMap | None = None, labels: Labels | None = None
) -> Merge:
    """All three trees must be in one store. With `changes`, hunks follow code that upstream moved."""
    return _Carry(change, onto, changes, labels or Labels()).run()
