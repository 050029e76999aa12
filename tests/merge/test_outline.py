import ast
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

import vllm_fork
from vllm_fork.code.edits import edits_between
from vllm_fork.code.outline import Outline


def scopes_by_ast(node, prefix=""):
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            start = min(each.lineno for each in [child, *child.decorator_list])
            yield prefix + child.name, start - 1, child.end_lineno
            yield from scopes_by_ast(child, f"{prefix}{child.name}.")
        else:
            yield from scopes_by_ast(child, prefix)


def test_scopes_agree_with_pythons_own_parser():
    files = [
        *Path(vllm_fork.__file__).parent.rglob("*.py"),
        Path(ast.__file__),
        Path(__file__).with_name("test_carry.py"),
    ]
    for file in files:
        text = file.read_text()
        found = [(scope.qualname, scope.start, scope.end) for scope in Outline(text).scopes]
        assert found == list(scopes_by_ast(ast.parse(text))), file


def test_syntax_newer_than_this_python_is_read():
    text = 'class A[T]:\n    def f[U](self):\n        return f"{x["a"]}"\n    type B = int\n'
    assert [(scope.qualname, scope.end) for scope in Outline(text).scopes] == [("A", 4), ("A.f", 3)]


@given(
    st.lists(st.sampled_from(["def f(", "class C:", ")", '"""', "'", "\\", "#", "@", "\n", "    ", "\r\n"]))
)
def test_any_text_has_an_outline(pieces):
    outline = Outline("".join(pieces))
    edges = [edge for statement in outline.statements for edge in (statement.start, statement.end)]
    assert edges == sorted(edges)
    assert all(edge <= len(outline.lines) for edge in edges)


LINES = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "\n"]), max_size=20)


@given(LINES, LINES)
def test_edits_turn_the_old_lines_into_the_new(old, new):
    lines = list(old)
    for edit in reversed(edits_between(old, new)):
        lines[edit.start : edit.end] = new[edit.new_start : edit.new_end]
    assert lines == new
