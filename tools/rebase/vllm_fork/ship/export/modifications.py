"""What a change does to each of its files, in words for a reviewer."""

import ast

from vllm_fork import markdown
from vllm_fork.merge.change import Change
from vllm_fork.progress import count
from vllm_fork.ship.export.selection import parsed
from vllm_fork.testing.topics import is_test_file

_MAX_NAMES = 6


def _definitions(body: list[ast.stmt], prefix: str = "") -> dict[str, str]:
    """Each function, method, class and constant, with a form of it in which only the code counts."""
    found = {}
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            found[prefix + node.name] = ast.dump(node)
        elif isinstance(node, ast.ClassDef):
            found[prefix + node.name] = " ".join(map(ast.dump, node.bases))
            found |= _definitions(node.body, f"{prefix}{node.name}.")
        elif isinstance(node, ast.Assign):
            found[prefix + ast.unparse(node.targets[0])] = ast.dump(node)
        elif isinstance(node, ast.AnnAssign):
            found[prefix + ast.unparse(node.target)] = ast.dump(node)
    return found


def _listed(names: list[str]) -> str:
    """A class stands for its members."""
    outermost = [name for name in names if name.rpartition(".")[0] not in names]
    text = ", ".join(map(markdown.code, outermost[:_MAX_NAMES]))
    if more := outermost[_MAX_NAMES:]:
        text += f" and {count(len(more), 'other')}"
    return text


def _new_module(path: str, module: ast.Module) -> str:
    names = list(_definitions(module.body))
    if is_test_file(path):
        tests = [name for name in names if name.lower().startswith("test")]
        return f"new, with {_listed(tests)}" if tests else "new"
    if docstring := ast.get_docstring(module):
        summary = docstring.partition("\n\n")[0]
        return f"new. {markdown.prose(summary).rstrip('.')}"
    return f"new, with {_listed(names)}" if names else "new"


def _changed_module(before: ast.Module, after: ast.Module) -> str:
    old = _definitions(before.body)
    new = _definitions(after.body)
    groups = {
        "changes": [name for name in new if name in old and old[name] != new[name]],
        "adds": [name for name in new if name not in old],
        "removes": [name for name in old if name not in new],
    }
    return "; ".join(f"{verb} {_listed(names)}" for verb, names in groups.items() if names) or "changed"


def modifications(change: Change) -> list[tuple[str, str]]:
    """Each path, and what happens to it, as Markdown."""
    found = []
    for path, old, new in change.before.changes_to(change.after):
        if new is None:
            how = "removed"
        elif not path.endswith(".py"):
            how = "changed" if old else "new"
        elif old is None:
            how = _new_module(path, parsed(change.after.read(path)))
        else:
            how = _changed_module(parsed(change.before.read(path)), parsed(change.after.read(path)))
        found.append((path, how))
    return found
