"""Every public function, class and method of the first release imports from its old place and takes its
old calls. When one moves or goes, add it to `vllm_fork/aliases.py`; `names.txt` never changes.

The list is what this file prints when it is run with that release's `tools/rebase` as PYTHONPATH.
"""

import ast
import inspect
import sys
from enum import Enum
from importlib import import_module
from inspect import Parameter
from pathlib import Path

import pytest

import vllm_fork

PACKAGE = Path(vllm_fork.__file__).parent
LISTED = Path(__file__).with_name("names.txt")
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def signature_of(thing):
    """Without annotations or the values of defaults. None for what is not called."""
    if not callable(thing) or (isinstance(thing, type) and issubclass(thing, Enum)):
        return None
    try:
        parameters = inspect.signature(thing).parameters.values()
    except ValueError:
        return None
    bare = [each.replace(annotation=each.empty) for each in parameters]
    return inspect.Signature(
        [each if each.default is each.empty else each.replace(default=0) for each in bare]
    )


def public_names():
    for file in sorted(PACKAGE.rglob("*.py")):
        place = ".".join(file.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")
        for node in ast.parse(file.read_text()).body:
            if (
                isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef))
                and node.name[0] != "_"
            ):
                yield f"{place}:{node.name}"
                methods = node.body if isinstance(node, ast.ClassDef) else []
                for method in methods:
                    if isinstance(method, (ast.FunctionDef, ast.AsyncFunctionDef)) and method.name[0] != "_":
                        yield f"{place}:{node.name}.{method.name}"


def is_attribute(owner, name):
    """A property or a field, which only an instance can read."""
    if any(name in inspect.get_annotations(base) for base in owner.__mro__):
        return True
    member = inspect.getattr_static(owner, name)
    return not callable(member) and not isinstance(member, classmethod)


def load(name):
    place, _, path = name.partition(":")
    found = import_module(f"vllm_fork.{place}")
    for part in path.split("."):
        if isinstance(found, type) and is_attribute(found, part):
            return None
        found = getattr(found, part)
    return found


def require_compatible(old, new):
    """Raises TypeError unless `new` takes the shortest and the longest calls that `old` took."""
    parameters = list(old.parameters.values())
    positional = [each.name for each in parameters if each.kind in POSITIONAL]
    keywords = {each.name: each.name for each in parameters if each.kind is Parameter.KEYWORD_ONLY}
    optional = {each.name for each in parameters if each.default is not each.empty}
    more = ["more"] * 9 if any(each.kind is Parameter.VAR_POSITIONAL for each in parameters) else []
    required = {name: name for name in keywords if name not in optional}
    new.bind(*(name for name in positional if name not in optional), **required)
    bound = new.bind(*positional, *more, **keywords).arguments
    for each in parameters:
        by_name = each.kind is Parameter.POSITIONAL_OR_KEYWORD and each.name != "self"
        if by_name and bound.get(each.name) != each.name:
            raise TypeError(f"{each.name} was renamed or moved")


def parsed(parameters):
    return inspect.signature(eval(f"lambda {parameters[1:-1]}: 0"))


def test_every_released_name_takes_its_old_calls():
    broken = []
    for line in LISTED.read_text().splitlines():
        name, _, parameters = line.partition(" ")
        try:
            found = load(name)
            if parameters:
                require_compatible(parsed(parameters), inspect.signature(found))
        except (ImportError, AttributeError, TypeError) as error:
            broken.append(f"{line}: {error}")
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize(
    "new", ["(a)", "(b, a=0, *, c=0)", "(a, b, *, c=0)", "(a, b=0)", "(a, b=0, *, c=0, d)"]
)
def test_a_signature_that_breaks_a_call_is_noticed(new):
    require_compatible(parsed("(a, b=0, *, c=0)"), parsed("(a, b=0, c=0, d=0)"))
    with pytest.raises(TypeError):
        require_compatible(parsed("(a, b=0, *, c=0)"), parsed(new))


def test_the_tool_does_not_use_the_aliases():
    from vllm_fork.aliases import ALIASES, MOVED

    old = {*MOVED, *(f"{place}.{name}" for place, names in ALIASES.items() for name in names), "aliases"}
    users = {
        file.relative_to(PACKAGE).as_posix()
        for file in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom)
        for each in node.names
        if {node.module, f"{node.module}.{each.name}"} & {f"vllm_fork.{name}" for name in old}
    }
    assert users == {"__init__.py"}


def test_each_kind_of_alias(monkeypatch):
    from vllm_fork import aliases, findings, progress

    monkeypatch.setitem(aliases.MOVED, "gone", "progress")
    monkeypatch.setitem(aliases.MOVED, "gone.inner", "progress")
    monkeypatch.setitem(aliases.ALIASES, "gone.inner", {"wrapped": len})
    moved = {"tally": "progress:count", "Finding.as_dict": "findings:Finding.to_json"}
    monkeypatch.setitem(aliases.ALIASES, "findings", moved)
    monkeypatch.setattr(vllm_fork, "findings", findings)
    monkeypatch.delitem(sys.modules, "vllm_fork.findings")
    assert load("gone.inner:count") is progress.count
    assert load("gone.inner:wrapped") is len
    assert load("findings:tally") is progress.count
    assert load("findings:Finding.as_dict") is load("findings:Finding.to_json")
    with pytest.raises(AttributeError):
        load("findings:never_there")


if __name__ == "__main__":
    for each in dict.fromkeys(public_names()):
        print(f"{each} {signature_of(load(each)) or ''}".strip())
