"""One patch on one tree, and how sure it is that this is the tree that the patch was cut against."""

from dataclasses import dataclass, field
from enum import IntEnum

from vllm_fork.git.diff import BadPatch, DiffHunk, FilePatch
from vllm_fork.git.objects import FILE, SYMLINK, Entry, PathClash, Tree, object_id, to_text
from vllm_fork.intake.indentation import fitted
from vllm_fork.intake.matcher import SearchableFile
from vllm_fork.intake.paths import PathResolver, is_usable, outside
from vllm_fork.series.binary import apply_binary
from vllm_fork.upstream.tarball import leaves_tree

# A match at the hunk's own line is doubted only if another place has this share of its lines.
_NEAR_TWIN = 0.75


class MatchQuality(IntEnum):
    DOUBTFUL = 0  # A hunk's lines are in one place, away from its line, and another place is much like it.
    OFFSET = 1  # They are in one place, away from its line.
    AT_ITS_LINE = 2  # They are at its line, and they or nearly all of them are elsewhere too.
    SURE = 3  # They are in one place, which is its line or the function that it names.
    EXACT = 4  # The file is the blob that the patch names.


class DoesNotApply(BadPatch):
    """The patch may be sound, but not for this tree."""


class Ambiguous(DoesNotApply):
    pass


@dataclass
class Applied:
    before: Tree
    after: Tree
    fit: MatchQuality = MatchQuality.EXACT
    symbols: list[str] = field(default_factory=list)  # Where each hunk landed.
    doubt: str = ""
    offsets: int = 0


class Applier:
    """With `trusted`, the user has named the tree, so a hunk's line number settles any doubt."""

    def __init__(
        self, tree: Tree, package: str, trusted: bool = False, ignore_whitespace: bool = False
    ) -> None:
        self.paths = PathResolver(tree, package)
        self.trusted = trusted
        self.ignore_whitespace = ignore_whitespace
        self.result = Applied(tree, tree)

    def run(self, files: list[FilePatch]) -> Applied:
        sources = [self._source(file) for file in files]
        # A new file has no content to confirm its path, so it is named as the patch names existing ones.
        conventions = (
            self.paths.convention(file.name, path)
            for file, path in zip(files, sources, strict=True)
            if path and not file.moves
        )
        prefix, in_package = next(conventions, (None, False))
        for file, source in zip(files, sources, strict=True):
            if not file.new_name:
                target = None  # It is deleted.
            elif file.moves:
                target = self.paths.new(file.new_name, None, in_package)
            else:
                target = source or self.paths.new(file.new_name, prefix, in_package)
            if source is None and self._was_made(file, target):
                source = target
            self._file(file, source, target)
        _require_links_inside(self.result.before, self.result.after)
        return self.result

    def _was_made(self, file: FilePatch, path: str | None) -> bool:
        """For a file that the tree lacks. An earlier part of this same patch may have made it."""
        if file.may_be_new:
            return False
        if file.moves:
            raise DoesNotApply(f"changes {file.old_name}, which is not there")
        if not path or not self.result.after.get(path):
            raise DoesNotApply(f"changes {file.name}, which is not there")
        return True

    def _source(self, file: FilePatch) -> str | None:
        if not is_usable(file.name):
            raise outside(file.name)
        # Only git's old names are checked: `diff -u` is often given a copy from anywhere as the old file.
        if file.from_git and file.old_name and not is_usable(file.old_name):
            raise outside(file.old_name)
        if file.old_name is None or (file.may_be_new and not self.trusted):
            return None
        names = [file.old_name] if file.moves else [file.name, file.old_name]
        paths = next(filter(None, (self.paths.existing(name) for name in names if is_usable(name))), [])
        if len(paths) > 1:  # The name could mean several files, so the content decides.
            fitting = [path for path in paths if self._could_take(file, path)]
            if len(fitting) > 1:
                raise Ambiguous(f"fits both {' and '.join(fitting)}")
            paths = fitting or paths
        return paths[0] if paths else None

    def _could_take(self, file: FilePatch, path: str) -> bool:
        data = self.result.before.read(path) or b""
        text = SearchableFile(path, data, self.ignore_whitespace)
        return _is_blob(data, file.old_blob) or all(text.find(hunk.old) for hunk in file.hunks)

    def _file(self, file: FilePatch, source: str | None, target: str | None) -> None:
        # A rename or a copy starts from the file as it was before the whole patch, as in git.
        tree = self.result.before if file.moves else self.result.after
        entry = None
        data: bytes | None = b""
        if source:
            entry = tree.get(source)
            data = tree.read(source)
        edits_a_link_as_text = entry and entry.mode == SYMLINK and file.hunks and target and not file.mode
        if data is None or edits_a_link_as_text:
            raise DoesNotApply(f"changes {source}, which is not a plain file")
        content = self._content(file, source or target or "", data, is_new=source is None)
        edits: dict[str, Entry | None] = {}
        if source and file.moves != "copy":
            edits[source] = None
        if target:
            old_mode = entry.mode if entry else FILE
            made = Entry(file.mode or old_mode, tree.store.write("blob", content))
            if target != source and self.result.after.get(target) not in (None, made):
                raise DoesNotApply(f"adds {target}, which is there already")
            edits[target] = made
        elif content:
            raise DoesNotApply(f"deletes {source}, which has lines that the patch does not know")
        try:
            self.result.after = self.result.after.edited(edits)
        except PathClash as clash:
            raise DoesNotApply(f"needs {clash} as a file and as a folder") from None

    def _content(self, file: FilePatch, path: str, data: bytes, is_new: bool) -> bytes:
        exact = is_new or _is_blob(data, file.old_blob)
        if file.binary or (file.old_blob != file.new_blob and not file.hunks):
            if not exact:
                raise DoesNotApply(f"was cut against another {path}")
            content = apply_binary(*file.binary, data) if file.binary else b""
            if file.new_blob and not _is_blob(content, file.new_blob):
                raise BadPatch(f"does not give the {path} that it names, so it is damaged")
            return content
        if not (file.hunks or file.moves or file.mode or is_new):
            raise BadPatch(f"names {path}, and has no change for it")
        text = SearchableFile(path, data, self.ignore_whitespace)
        if exact and all(map(text.has_at_its_line, file.hunks)):
            starts = [hunk.start for hunk in file.hunks]
        else:
            starts = [self._place(file, at, path, text) for at in range(len(file.hunks))]
        self.result.symbols += map(text.symbol, file.hunks, starts)
        hunks = file.hunks
        if self.ignore_whitespace:
            hunks = _indented(path, text, hunks, starts)
        if (patched := text.patched(hunks, starts)) is None:
            raise DoesNotApply(f"has hunks that overlap, or are out of order, in {path}")
        with_crlf = patched.replace(b"\n", b"\r\n")  # Saving the patch may have lost its CRs.
        if not _is_blob(patched, file.new_blob) and _is_blob(with_crlf, file.new_blob):
            return with_crlf
        return patched

    def _place(self, file: FilePatch, number: int, path: str, text: SearchableFile) -> int:
        hunk = file.hunks[number]
        label = f"hunk {number + 1} of {path}"
        places = text.matches(hunk)
        if self.trusted and text.has_at_its_line(hunk):
            return hunk.start
        if not hunk.old:
            raise Ambiguous(f"has no context in {label}, so only its line number places it")
        places = [at for at in places if not text.belies_heading(hunk, at)]
        if not places:
            raise DoesNotApply(f"does not match in {label}")
        named = [at for at in places if text.names_its_place(hunk, at)]
        lines = " and ".join(str(at + 1) for at in places[:4])
        if len(places) > 1 and hunk.start not in places:
            raise Ambiguous(f"matches several places with {label}: lines {lines}")
        start = hunk.start if hunk.start in places else places[0]
        is_alone_at_its_line = places == [hunk.start] and not text.has_look_alike(hunk, start, _NEAR_TWIN)
        if named == [start] or is_alone_at_its_line:
            fit = MatchQuality.SURE
            doubt = ""
        elif start == hunk.start:
            fit = MatchQuality.AT_ITS_LINE
            doubt = f"could mean several places with {label}, such as line {start + 1}"
        else:
            fit = MatchQuality.DOUBTFUL if text.has_look_alike(hunk, start) else MatchQuality.OFFSET
            doubt = f"matches only at line {lines} with {label}, which may be a look-alike of its place"
        if fit < self.result.fit:  # A patch is as sure as its least sure hunk.
            self.result.fit = fit
            self.result.doubt = doubt
        if start != hunk.start:
            self.result.offsets += 1
        return start


def _indented(path: str, text: SearchableFile, hunks: list[DiffHunk], starts: list[int]) -> list[DiffHunk]:
    indented = []
    for number, (hunk, start) in enumerate(zip(hunks, starts, strict=True), 1):
        if not (result := fitted(path, text, hunk, start)):
            raise DoesNotApply(
                f"does not show how the new lines of hunk {number} of {path} should be indented"
            )
        indented.append(result)
    return indented


def _is_blob(data: bytes, named: str | None) -> bool:
    return named is not None and object_id("blob", data).startswith(named)


def _require_links_inside(before: Tree, after: Tree) -> None:
    if not any(new and new.mode == SYMLINK for _, _, new in before.changes_to(after)):
        return
    # The old links count too, since a new one may lead out through them.
    paths = [path for path, entry in after.files().items() if entry.mode == SYMLINK]
    links = {path: to_text(after.read(path) or b"") for path in paths}
    for path, target in links.items():
        is_new = before.get(path) != after.get(path)
        if is_new and (not target or "\0" in target or leaves_tree(path, links)):
            raise BadPatch(f"makes {path} a link that leads out of the tree")
