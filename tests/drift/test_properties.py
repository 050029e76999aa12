"""The scanner's own reading of Python, against Python's."""

import ast
import inspect
import textwrap
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vllm_fork
from vllm_fork.drift.model import classes, signatures
from vllm_fork.drift.model.arguments import bind, invocation
from vllm_fork.drift.model.scopes import Class, ModuleScope
from vllm_fork.drift.syntax.downlevel import downlevel
from vllm_fork.drift.syntax.loose_calls import call_at
from vllm_fork.drift.syntax.source import SourceFile


def module_of(text):
    module = ModuleScope(None, "m", "m.py", SourceFile(text), from_upstream=True)
    module.world = type("World", (), {"depth": 0})()
    return module


@st.composite
def headers(draw):
    names = draw(st.permutations("abcd"))[: draw(st.integers(0, 4))]
    cut, defaults = draw(st.integers(0, 4)), draw(st.integers(0, 4))
    words = [name + "=0" * (index >= defaults) for index, name in enumerate(names[:cut])]
    star = draw(st.sampled_from(["*", "*rest"]))
    words += [star] * (bool(names[cut:]) or star != "*")
    words += [name + draw(st.sampled_from(["", "=0"])) for name in names[cut:]]
    return ", ".join(words + ["**more"] * draw(st.booleans()))


@given(headers(), st.integers(0, 5), st.sets(st.sampled_from("abcde")))
def test_a_call_binds_exactly_when_python_binds_it(header, positions, keywords):
    text, namespace = f"def f({header}):\n    pass\n", {}
    exec(text, namespace)
    try:
        binds = bool(inspect.signature(namespace["f"]).bind(*range(positions), **dict.fromkeys(keywords)))
    except TypeError:
        binds = False
    module = module_of(text)
    call = ast.parse(f"f({', '.join(['0'] * positions + [f'{k}=0' for k in keywords])})").body[0].value
    signature = signatures.of_function(module.find("f"), bound=False)
    assert (not bind(signature, invocation(module, call)[1]).mismatches) == binds


@given(st.lists(st.lists(st.integers(0, 5), unique=True, max_size=3), min_size=1, max_size=6))
def test_the_order_of_bases_is_pythons(choices):
    text, namespace = "", {}
    for index, bases in enumerate(choices):
        line = f"class C{index}({', '.join(f'C{base}' for base in bases if base < index)}): pass\n"
        try:
            exec(line, namespace)
        except TypeError:
            break
        text += line
        order = classes.mro(module_of(text).find(f"C{index}"))
        assert [cls.name for cls in order] == [cls.__name__ for cls in namespace[f"C{index}"].__mro__[:-1]]


def test_functions_parsed_alone_equal_those_of_the_whole_file():
    for path in sorted(Path(vllm_fork.__file__).parent.glob("drift/model/*.py")):
        text = path.read_text()
        whole = {
            ast.dump(node, include_attributes=True)
            for node in ast.walk(ast.parse(text))
            if isinstance(node, ast.FunctionDef)
        }
        assert {ast.dump(f.node, include_attributes=True) for f in module_of(text).functions} <= whole


STATEMENTS = [
    "x = 1",
    "# class Commented:\npass",
    'q = 1  # A lone """.',
    """r = '\"\"\"'""",
    '"""A docstring.\\"""\ndef quoted():\n"""',
    'y = """\nclass Quoted:\n    def f(): ...\n"""',
    "z = [\n1,\n]",
    "class Short: pass",
    "def short(): return 1",
]
AT_MARGIN = ("class Quoted", "def quoted", "1,")
HEADERS = [
    "class A:",
    "class B(Base):  # Why:",
    "@mark\nclass C(\n    Base,\n):",
    "class D(make(1), key=2):",
    "@mark(\n    1,\n)\ndef f(\n    a,  # Note:\n):",
    "async def g():",
    "if x:",
]


def nested(inner):
    def block(parts):
        header, body = parts
        # Lines inside a string or brackets may stay at the margin.
        indented = textwrap.indent("\n\n".join(body), "    ", lambda line: not line.startswith(AT_MARGIN))
        return f"{header}\n{indented}"

    return st.tuples(st.sampled_from(HEADERS), st.lists(inner, min_size=1, max_size=3)).map(block)


def outline_by_python(body):
    for node in body:
        if isinstance(node, ast.If):
            yield from outline_by_python(node.body)
        elif isinstance(node, ast.ClassDef):
            yield node.name, node.lineno, len(node.decorator_list), list(outline_by_python(node.body))
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield ast.dump(node, include_attributes=True)


def outline_by_us(scope):
    for child in scope.definitions():
        assert not child.definition.problem
        if isinstance(child, Class):
            yield child.name, child.first_line, len(child.node.decorator_list), list(outline_by_us(child))
        else:
            yield ast.dump(child.node, include_attributes=True)


@settings(max_examples=200)
@given(st.lists(st.recursive(st.sampled_from(STATEMENTS), nested, max_leaves=8), max_size=4).map("\n".join))
def test_classes_parsed_alone_equal_those_of_the_whole_file(text):
    assert list(outline_by_us(module_of(text))) == list(outline_by_python(ast.parse(text).body))


def test_a_syntax_error_in_one_class_leaves_the_others_whole():
    module = module_of("class Broken:\n    x = = 1\n    y = 2\n\n\nclass Whole:\n    z = 3\n")
    broken, whole = module.definitions()
    assert broken.definition.problem[0] == 2
    assert list(broken.bindings.names) == ["y"]
    assert classes.is_open(broken)
    assert not classes.is_open(whole)


@pytest.mark.parametrize(
    "text, code",
    [
        ('def f(\n    a,\n):  # Why.\n    """One.\n\n    Two."""\n    return a', "    return a"),
        ("def f():\n    # Why.\n    r'Raw.'\n    return 1", "    return 1"),
        ('def f():\n    ", ".join(a)', '    ", ".join(a)'),
    ],
)
def test_a_functions_code_starts_after_its_docstring(text, code):
    assert module_of(text).find("f").definition.code == code


@pytest.mark.parametrize(
    "text, shape",
    [
        ('(a, ")", b=g(1)) + h(2)', "_(a, '', b=g(1))"),
        ("(\n    a,  # :)\n    *rest,\n)", "_(a, *rest)"),
        ("(" + "a, " * 500 + "b=1)", "_(" + "a, " * 500 + "b=1)"),
        ("(a, b", None),
        ("(for)", None),
    ],
)
def test_a_call_is_read_without_the_code_around_it(text, shape):
    call = call_at(f"x = f{text}", 5)
    assert (call and ast.unparse(call)) == shape


PIECES = [
    "def f",
    "class C",
    "type X",
    "[T]",
    "[",
    "(",
    ")",
    ":",
    "\n",
    "    ",
    'f"',
    '"',
    '"""',
    "{",
    "}",
    "@",
    "#",
    "\\",
    "=",
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_text_is_read_without_an_exception_and_keeps_its_lines(text):
    assert all(function.node for function in module_of(text).functions)
    assert downlevel(text).count("\n") == text.count("\n")


def test_long_signatures_are_shown_by_their_difference():
    shared = ", ".join("abcdefghij")
    old, new = (module_of(f"def f({shared}, {last}):\n    pass\n").find("f") for last in ("old", "new=0"))
    both = (signatures.of_function(function, bound=False) for function in (old, new))
    assert signatures.forms(*both) == ("f(..., old)", "f(..., new=...)")
