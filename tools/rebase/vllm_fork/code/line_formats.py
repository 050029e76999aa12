"""The structure of formats that nest by keyword or by indentation, and need no grammar."""

import re
from bisect import bisect_right
from itertools import accumulate

from vllm_fork.code.outline import indent_of
from vllm_fork.code.structure import Kind, Part, Structure, one_line, root_of

_STRING = r'"(?:[^"\\]|\\.)*"'
_CMAKE_COMMENT = re.compile(rf"{_STRING}|\\.|(?P<comment>#\[(=*)\[.*?\]\2\]|#[^\n]*)", re.DOTALL)
_CMAKE_TOKEN = re.compile(rf'[()]|(?:{_STRING}|\\.|[^\s()"\\])+', re.DOTALL)
_CMAKE_BLOCKS = ("if", "foreach", "while", "block", "function", "macro")
_SOURCE_FILE = re.compile(r'\.(c|cc|cpp|cu|cuh|h|hpp|hip)"?$')
_JINJA_COMMENT = re.compile(r"(?P<comment>\{#.*?(?:#\}|\Z))", re.DOTALL)
_JINJA_TAG = re.compile(r"\{%[-+]?\s*((\w+).*?)[-+]?(?:%\}|\Z)", re.DOTALL)
_JINJA_BLOCKS = ("if", "for", "macro", "block", "call", "filter", "with", "raw", "generation", "set")
_JINJA_BOUND = re.compile(r"(?:set|for|macro)\s+(\w+(?:\s*,\s*\w+)*)(?![\w.])")
_WHOLE_LINE_COMMENT = re.compile(r"(?m)^[ \t]*(?P<comment>#[^\n]*)")
_PIP_COMMENT = re.compile(r"(?m)(?:^|[ \t])(?P<comment>#[^\n]*)")
_REQUIREMENT = re.compile(r"\s*([A-Za-z0-9][\w.-]*)\s*(?:$|[\[<>=!~@;(\\])")
_HEREDOC = re.compile(r"""<<-?["']?([A-Za-z_]\w*)""")
_DIRECTIVE = re.compile(r"\s*#\s*(if|el|endif)")
_CLOSER = re.compile(r"\s*[)\]}]")


def _without_comments(pattern: re.Pattern[str], text: str) -> str:
    def blank(match: re.Match[str]) -> str:
        return "\n" * match[0].count("\n") if match["comment"] else match[0]

    return pattern.sub(blank, text)


class _Nesting:
    """Parts that a keyword opens, continues and closes."""

    def __init__(self, code: list[str]) -> None:
        self.code = code
        self.root = self.current = root_of(code)
        self.errors = 0
        self._line_ends = list(accumulate(len(line) + 1 for line in code))

    def line_at(self, offset: int) -> int:
        return bisect_right(self._line_ends, offset)

    def open(self, kind: Kind, label: str, line: int) -> Part:
        self.current = self.current.add(Part(kind, label, line, len(self.code)))
        return self.current

    def branch(self, label: str, line: int) -> None:
        self._leave_branch(line)
        self.errors += self.current is self.root
        self.open("branch", label, line)

    def close(self, line: int) -> None:
        self._leave_branch(line)
        if self.current.parent is None:
            self.errors += 1
            return
        self.current.end = line + 1
        self.current = self.current.parent

    def _leave_branch(self, line: int) -> None:
        if self.current.kind == "branch" and self.current.parent:
            self.current.end = line
            self.current = self.current.parent

    def finish(self) -> Structure:
        return Structure(self.code, self.root, self.errors + len(self.current.chain))


def _logical_lines(code: list[str], heredocs: bool = False) -> list[range]:
    """Lines that a backslash joins."""
    spans = []
    start = None
    awaited: list[str] = []
    for number, line in enumerate(code):
        if not line.strip():
            continue
        if start is None:
            start = number
        if awaited and line.strip() == awaited[0]:
            del awaited[0]
        elif heredocs and not awaited:
            awaited = _HEREDOC.findall(line)
        if not awaited and not line.rstrip().endswith("\\"):
            spans.append(range(start, number + 1))
            start = None
    if start is not None:
        spans.append(range(start, len(code)))
    return spans


def add_by_indentation(parent: Part, code: list[str], start: int, end: int) -> None:
    """For text that no grammar reads, such as a macro's body: a line holds the deeper lines below it."""
    open_parts: list[tuple[int, Part]] = []
    for number in range(start, min(end, len(code))):
        text = code[number].rstrip().removesuffix("\\").rstrip()
        if not text:
            continue
        indent = indent_of(text)
        previous = None
        while open_parts and open_parts[-1][0] >= indent:
            previous = open_parts.pop()[1]
        label = one_line(text)
        if previous and (_CLOSER.match(text) or label.startswith("else")):
            # `} else {` and `) {` say nothing without the line that they continue.
            label = f"{previous.label[:200]} ... {label}"
        holder = open_parts[-1][1] if open_parts else parent
        open_parts.append((indent, holder.add(Part("statement", label, number, number + 1))))
        for _, part in open_parts:
            part.end = number + 1


def plain(text: str) -> Structure:
    code = text.split("\n")
    return Structure(code, root_of(code))


def indented(text: str) -> Structure:
    structure = plain(text)
    add_by_indentation(structure.root, structure.code, 0, len(structure.code))
    return structure


def requirement_label(text: str) -> str | None:
    """The package and its marker, without the version."""
    match = _REQUIREMENT.match(text)
    if match is None:
        return None
    name = re.sub(r"[-_.]+", "-", match[1]).lower()
    marker = text.partition(";")[2].partition("--hash")[0]
    marker = one_line(marker).replace("'", '"').strip(" \\")
    return f"{name}; {marker}" if marker else name


def requirements(text: str) -> Structure:
    structure = plain(_without_comments(_PIP_COMMENT, text))
    for span in _logical_lines(structure.code):
        line = " ".join(structure.code[span.start : span.stop])
        structure.root.add(Part("entry", requirement_label(line) or one_line(line), span.start, span.stop))
    return structure


def dockerfile(text: str) -> Structure:
    structure = plain(_without_comments(_WHOLE_LINE_COMMENT, text))
    structure.lexical = True
    code = structure.code
    stage = structure.root
    for span in _logical_lines(code, heredocs=True):
        words = one_line(" ".join(code[span.start : span.stop])).split() or [""]
        verb = words[0].upper()
        if verb == "FROM":
            name = words[-1].partition(":")[0]  # The stage's, or else the image's without its tag.
            stage = structure.root.add(Part("definition", f"FROM {name}", span.start, span.stop))
            continue
        arguments = [word for word in words[1:] if not word.startswith("--")]
        part = stage.add(Part("statement", " ".join([verb, *arguments[:2]]), span.start, span.stop))
        if verb in ("ARG", "ENV") and arguments:
            first = arguments[0].partition("=")[0]
            others = re.findall(r" (\w+)=", re.sub(_STRING, "", " ".join(arguments)))
            part.kind = "item"
            part.label = f"{verb} {first}"
            part.binds = (first, *others)
        add_by_indentation(part, code, span.start + 1, span.stop)
        stage.end = max(stage.end, span.stop)
    return structure


def preprocessor_conditions(code: list[str]) -> tuple[Structure, list[range]]:
    """The `#if` blocks of C++, and the lines of their directives."""
    nesting = _Nesting(code)
    directives = []
    for span in _logical_lines(code):
        match = _DIRECTIVE.match(code[span.start])
        if match is None:
            continue
        directives.append(span)
        text = re.sub(r"//.*|/\*.*?\*/", "", " ".join(code[span.start : span.stop]))
        label = "#" + one_line(text).lstrip("# ")
        if match[1] == "if":
            nesting.open("block", label, span.start)
        elif match[1] == "el":
            nesting.branch(label, span.start)
        else:
            nesting.close(span.start)
    return nesting.finish(), directives


def jinja(text: str) -> Structure:
    text = _without_comments(_JINJA_COMMENT, text)
    nesting = _Nesting(text.split("\n"))
    for tag in _JINJA_TAG.finditer(text):
        label = one_line(tag[1])
        keyword = tag[2]
        line = nesting.line_at(tag.start())
        last = nesting.line_at(tag.end() - 1)
        bound = _JINJA_BOUND.match(label)
        names = tuple(re.findall(r"\w+", bound[1])) if bound else ()
        if keyword == "set" and "=" in label:
            target = label.partition("=")[0].strip()
            nesting.current.add(Part("statement", target, line, last + 1, binds=names))
        elif keyword == "macro":
            macro = nesting.open("definition", label.partition("(")[0], line)
            macro.header = label
            macro.binds = names
            parameters = tuple(re.findall(r"[(,] ?(\w+)", label))
            macro.add(Part("statement", "()", line, line + 1, binds=parameters))
        elif keyword in _JINJA_BLOCKS:
            nesting.open("block", label, line).binds = names
        elif keyword in ("elif", "else"):
            nesting.branch(label, line)
        elif keyword.startswith("end"):
            nesting.close(last)
    return nesting.finish()


def cmake(text: str) -> Structure:
    text = _without_comments(_CMAKE_COMMENT, text)
    nesting = _Nesting(text.split("\n"))
    command: list[re.Match[str]] = []
    depth = 0
    for token in _CMAKE_TOKEN.finditer(text):
        command.append(token)
        if token[0] == "(":
            depth += 1
        elif token[0] == ")":
            depth -= 1
            if depth <= 0:
                _add_cmake_command(nesting, command)
                command = []
                depth = 0
    nesting.errors += bool(command)
    return nesting.finish()


def _add_cmake_command(nesting: _Nesting, tokens: list[re.Match[str]]) -> None:
    if len(tokens) < 3 or tokens[1][0] != "(":
        nesting.errors += 1
        return
    name = tokens[0][0].lower()
    arguments = [token[0] for token in tokens[2:-1]]
    line = nesting.line_at(tokens[0].start())
    last = nesting.line_at(tokens[-1].start())
    whole = f"{name}({' '.join(arguments)})"
    if name in ("function", "macro"):
        definition = nesting.open("definition", f"{name}({''.join(arguments[:1])})", line)
        definition.header = whole
        definition.binds = tuple(arguments[:1])
        definition.add(Part("statement", "()", line, line + 1, binds=tuple(arguments[1:])))
    elif name in _CMAKE_BLOCKS:
        nesting.open("block", whole, line)
    elif name in ("elseif", "else"):
        nesting.branch(whole, line)
    elif name.removeprefix("end") in _CMAKE_BLOCKS:
        nesting.close(last)
    else:
        # These say what they do first, and to which variable second.
        naming = 2 if name in ("list", "string", "file") else 1
        part = nesting.current.add(
            Part("statement", f"{name}({' '.join(arguments[:naming])})", line, last + 1)
        )
        if name in ("set", "option"):
            part.kind = "item"
            part.binds = tuple(arguments[:1])
        _add_cmake_arguments(nesting, part, tokens[2 + naming : -1])


def _add_cmake_arguments(nesting: _Nesting, command: Part, tokens: list[re.Match[str]]) -> None:
    holder = command
    for token in tokens:
        line = nesting.line_at(token.start())
        end = nesting.line_at(token.end() - 1) + 1
        if re.fullmatch(r"[A-Z][A-Z_]+", token[0]):
            # A keyword, such as SOURCES or PRIVATE, holds the values after it.
            holder = command.add(Part("statement", token[0], line, end))
            continue
        holder.add(Part("entry" if _SOURCE_FILE.search(token[0]) else "item", token[0], line, end))
        holder.end = max(holder.end, end)
