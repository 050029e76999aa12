"""Which file of the tree a name in a patch or an overlay means, whatever it was relative to."""

import re

from vllm_fork.code.outline import is_python
from vllm_fork.git.diff import BadPatch
from vllm_fork.git.objects import FOLDER, MAX_PATH_PARTS, SYMLINK, Tree, is_safe_path, path_fault

_INSTALLED = re.compile(r".*(?:^|/)(?:site|dist)-packages/")
_SIDE = re.compile(r"\w|old|new|orig|patched|modified|fixed")
_MAX_NAME_LENGTH = 255


def _parts(name: str) -> list[str]:
    name = _INSTALLED.sub("", name if "/" in name else name.replace("\\", "/"))
    return [part for part in name.split("/") if part not in ("", ".")]


def is_usable(name: str) -> bool:
    parts = _parts(name)
    return is_safe_path("/".join(parts)) and all(
        len(part.encode(errors="replace")) <= _MAX_NAME_LENGTH for part in parts
    )


def outside(name: str) -> BadPatch:
    fault = path_fault("/".join(_parts(name))) if name.count("/") >= MAX_PATH_PARTS else None
    return BadPatch(f"names {fault or f'a path outside the tree: {name!r}'}")


def require_no_link(tree: Tree, path: str) -> None:
    parts = path.split("/")
    for folder in ("/".join(parts[:end]) for end in range(1, len(parts))):
        if (entry := tree.get(folder)) and entry.mode == SYMLINK:
            raise BadPatch(f"names {path}, which lies behind the symbolic link {folder}")


class PathResolver:
    def __init__(self, tree: Tree, package: str) -> None:
        self.tree = tree
        self.package = package.replace("-", "_")
        top = tree.store.folder(tree.oid)
        self._top = {name for name, entry in top.items() if entry.mode in (FOLDER, SYMLINK)}
        inner = tree.store.folder(tree.below(self.package).oid)
        self._inner = {name for name, entry in inner.items() if entry.mode in (FOLDER, SYMLINK)}

    def _stripped(self, name: str) -> list[list[str]]:
        """The name less more and more of its prefix. A folder of the tree is never part of a prefix."""
        if not is_usable(name):
            raise outside(name)
        parts = _parts(name)
        forms = [parts]
        while parts[1:] and (
            parts[0] not in self._top | self._inner
            or (parts[0] == self.package and parts[1] in self._top - self._inner)
        ):
            parts = parts[1:]
            forms.append(parts)
        return forms

    def existing(self, name: str) -> list[str]:
        """The files that it may mean: one, or one at the top and one in the package."""
        forms = self._stripped(name)
        if len(forms[-1]) == 2 and forms[-1][0] == self.package:  # The checkout may have that name too.
            forms.append(forms[-1][1:])
        for parts in forms:
            paths = ["/".join(parts), "/".join([self.package, *parts])]
            require_no_link(self.tree, paths[0])
            if found := [path for path in paths if self.tree.get(path)]:
                return found
        return []

    def new(self, name: str, prefix: str | None, in_package: bool) -> str:
        """Where a new file goes. `prefix` and `in_package` say how the patch's other files were named."""
        whole = "/".join(self._stripped(name)[0])
        if prefix is not None and whole.startswith(prefix):
            path = whole.removeprefix(prefix)
            if in_package:
                path = f"{self.package}/{path}"
        else:
            parts = self._less_prefix(name)
            # A first folder that only the package has, and the tree's top level lacks, is the package's.
            starts_in_package = len(parts) > 1 and parts[0] in self._inner - self._top
            if (in_package or starts_in_package) and parts[0] != self.package:
                parts = [self.package, *parts]
            path = "/".join(parts)
        require_no_link(self.tree, path)
        return path

    def _less_prefix(self, name: str) -> list[str]:
        """No content confirms a new file's place, so only what is plainly a prefix is taken off."""
        forms = self._stripped(name)
        whole = forms[0]
        last = forms[-1]
        is_absolute = name.startswith("/") and not _INSTALLED.match(name)
        if len(last) > 1 and last[0] == self.package and (is_absolute or is_python(name)):
            return last
        if is_absolute:
            raise outside(name)
        is_side = _SIDE.fullmatch(whole[0]) or re.match(rf"{re.escape(self.package)}[-.]", whole[0])
        parts = whole
        if is_side and len(whole) > 1:
            parts = whole[1:]
        return last if parts == [self.package, *last] else parts

    def convention(self, name: str, path: str) -> tuple[str | None, bool]:
        """The prefix that `name` has before `path`, and whether it is relative to the package."""
        whole = "/".join(_parts(name))
        for in_package, tail in ((False, path), (True, path.removeprefix(f"{self.package}/"))):
            if f"/{whole}".endswith(f"/{tail}"):
                return whole.removesuffix(tail), in_package
        return None, False
