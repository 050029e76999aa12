"""The structure of a file by its tree-sitter grammar. Import this late: `status` has no need of it."""

import functools
import importlib
import re
from collections.abc import Iterator

from tree_sitter import Language, Node, Parser

from vllm_fork.code.line_formats import add_by_indentation, preprocessor_conditions, requirement_label
from vllm_fork.code.structure import MAX_DEPTH, Kind, Part, Structure, one_line, root_of
from vllm_fork.git.objects import to_bytes, to_text

_STRING = r"""[a-zA-Z]{0,2}(?:"[^"]*"|'[^']*')"""
_LITERAL = re.compile(rf"(?:{_STRING}|-?\d[\w.]*|[A-Za-z_]\w*(?:(?:\.|::)\w+)+)")
# What names a call or a row of a table: `("--port"`, `(name="a"`, `{"name": "a"`.
_NAMING = re.compile(rf"""[(\[{{](?:["']?(?:name|id|label|key|type|model)["']? ?[=:] ?)?{_STRING}(?! ?:)""")
_CALL_WITH_NAME = re.compile(rf"[\w.:>-]+\({_STRING}")
# They stand for a pragma or an attribute. The grammar takes them for a type, and misreads what follows.
_BARE_MACRO = re.compile(rb"(?m)^[ \t]*(CUT(LASS|E)_\w*(UNROLL|DEVICE|LOOP)|\w+_UNROLL)[ \t]*$")
_YAML_NAMING_KEYS = ("label", "name", "group", "key", "id", "repo", "uses", "block")


def _types(names: str) -> frozenset[str]:
    return frozenset(names.split())


class _GrammarReader:
    """Each subclass lists its grammar's node types. A node of no listed type is looked through."""

    package = ""
    definitions = _types("")
    blocks = _types("")
    branches = _types("")
    bodies = _types("")  # Their children are statements.
    brackets = _types("")  # Their children are arguments or items.
    lists = _types("")  # Brackets whose items may be added to.
    entries = _types("")
    opaque = _types("")  # Text that the grammar does not look into.
    lexical = False

    def __init__(self, text: str) -> None:
        self.data = bytearray(to_bytes(text))

    def read(self) -> Structure:
        tree = _parser(self.package).parse(self._source())
        top = tree.root_node
        self._blank_comments(top)
        self.code = to_text(bytes(self.data)).split("\n")
        root = root_of(self.code)
        pending = [(top, root)]
        while pending:
            node, holder = pending.pop()
            pending += reversed(list(self._add_children(node, holder)))
        for part in root.walk():
            part.children.sort(key=lambda child: child.start)
        return Structure(self.code, root, _count_errors(top), lexical=self.lexical)

    def _source(self) -> bytes:
        return bytes(self.data)

    def _blank_comments(self, top: Node) -> None:
        pending = [top]
        while pending:
            for child in pending.pop().named_children:
                if child.type.endswith("comment"):
                    span = slice(child.start_byte, child.end_byte)
                    self.data[span] = re.sub(rb"[^\n]", b" ", self.data[span])
                elif _spans_lines(child) or child.type == "pair":  # In TOML it holds its comment.
                    pending.append(child)

    def _add_children(self, node: Node, holder: Part) -> Iterator[tuple[Node, Part]]:
        """Yields the children that are still to be looked into, each with the part that holds it."""
        if len(holder.chain) >= MAX_DEPTH:
            return
        if node.type in self.opaque or node.is_error:
            first = node.start_point.row
            if first == holder.start and holder.parent is not None:
                first += 1  # That line is the holder's own header.
            add_by_indentation(holder, self.code, first, node.end_point.row + 1)
            return
        for child in node.named_children:
            if child.type.endswith("comment"):
                continue
            part = self._part(child, node)
            inner = holder
            if part:
                # Some grammars nest each `else if` in the one before. They are siblings.
                if part.kind == "branch" and holder.label.startswith("else if") and holder.parent:
                    inner = holder.parent.add(part)
                else:
                    inner = holder.add(part)
            has_own_line = part is None and child.start_point.row > holder.start
            if _spans_lines(child) or has_own_line:
                yield child, inner

    def text(self, node: Node | None, end: int | None = None) -> str:
        if node is None:
            return ""
        return one_line(to_text(bytes(self.data[node.start_byte : node.end_byte if end is None else end])))

    def field(self, node: Node, *names: str) -> str:
        return self.text(_field(node, *names))

    def _part(self, node: Node, parent: Node) -> Part | None:
        described = self.describe(node, parent)
        if described is None:
            return None
        start = self.first_line(node)
        end = node.end_point.row + bool(node.end_point.column)
        while end > start + 1 and not self.code[end - 1].strip():
            end -= 1
        kind, label = described
        part = Part(kind, label, start, max(end, start + 1), binds=self.binds(node))
        if kind == "definition":
            part.header = self.header(node)
            if parameters := self.parameters(node):
                part.add(Part("statement", "()", start, start + 1, binds=parameters))
        return part

    def describe(self, node: Node, parent: Node) -> tuple[Kind, str] | None:
        if node.type in self.definitions:
            return "definition", self.name(node)
        if node.type in self.branches:
            return "branch", self.header(node)
        if node.type in self.blocks:
            if parent.type == "else_clause" and self._is_if(node):
                return None  # The `else if` is one branch, which the clause already is.
            return "block", self.header(node)
        if node.type in self.entries:
            return "entry", self.name(node)
        if parent.type in self.brackets:
            is_item = node.type in self.brackets or _LITERAL.fullmatch(self.text(node))
            if is_item and parent.type in self.lists:
                return "item", self.opening(node)
            return "statement", self.opening(node)
        if parent.type in self.bodies and not self._only_wraps(node):
            registers = _CALL_WITH_NAME.match(self.text(node, min(node.end_byte, node.start_byte + 300)))
            return ("item" if registers else "statement"), self.opening(node)
        if node.type in self.brackets:
            return "brackets", self._call(node)
        return None

    def _only_wraps(self, node: Node) -> bool:
        if node.is_error or node.type in self.bodies:
            return node.is_error
        inner = node.named_children[-1:]
        wraps = node.type in ("expression_statement", "decorated_definition", "template_declaration")
        return wraps and any(each.type in self.blocks or each.type in self.definitions for each in inner)

    @staticmethod
    def _is_if(node: Node) -> bool:
        return node.type in ("if_statement", "if_expression")

    def first_line(self, node: Node) -> int:
        parent = node.parent
        if parent and parent.type in ("decorated_definition", "template_declaration"):
            return parent.start_point.row
        return node.start_point.row

    def name(self, node: Node) -> str:
        return self.field(node, "name", "key", "field") or self.text(node)

    def header(self, node: Node) -> str:
        """Its text up to its body."""
        inner = node.named_children[-1:] if node.type == "else_clause" else []
        if inner and self._is_if(inner[0]):
            return f"else {self.header(inner[0])}"
        if node.type == "else_clause":
            return "else"
        if body := _field(node, "consequence", "body"):
            return self.text(node, body.start_byte).rstrip(" :")
        ends = [child.start_byte for child in node.children if child.type in (":", "then", "=>")]
        return self.text(node, min(ends, default=node.end_byte))

    def opening(self, node: Node) -> str:
        """All of a line. Of more, what comes before the first bracket, and the name that follows it."""
        text = self.text(node)
        bracket = re.search(r"[(\[{]", text)
        if bracket is None or not _spans_lines(node):
            return text[:300]
        head = text[: bracket.start()]
        naming = _NAMING.match(text, bracket.start())
        if naming and not head.endswith((" ", "Literal")):
            return head + naming[0]
        return text[: bracket.end()]

    def _call(self, node: Node) -> str:
        before = to_text(bytes(self.data[max(node.start_byte - 100, 0) : node.start_byte]))
        found = re.search(r"(?<![\w.])[\w.]*!?\Z", before)
        callee = found[0] if found else ""
        text = self.text(node, min(node.end_byte, node.start_byte + 400))
        if callee and text[0] == "(" and (naming := _NAMING.match(text)):
            return callee + naming[0]
        return callee + text[:1]

    def binds(self, node: Node) -> tuple[str, ...]:
        return ()

    def parameters(self, node: Node) -> tuple[str, ...]:
        return ()


class _Python(_GrammarReader):
    package = "tree_sitter_python"
    definitions = _types("function_definition class_definition")
    blocks = _types("if_statement for_statement while_statement with_statement try_statement match_statement")
    branches = _types("elif_clause else_clause except_clause finally_clause case_clause")
    bodies = _types("module block")
    lists = _types("list tuple set subscript type_parameter")
    brackets = lists | _types("argument_list dictionary parameters")
    entries = _types("pair keyword_argument")

    def describe(self, node: Node, parent: Node) -> tuple[Kind, str] | None:
        if parent.type == "else_clause":
            return None
        if parent.type == "subscript" and node == parent.child_by_field_name("value"):
            return None
        if node.type == "parameters":
            return "brackets", "parameters"
        if node.type == "subscript" and parent.type not in self.brackets:
            return "brackets", self.field(node, "value").partition("(")[0] + "["
        if parent.type == "parameters" and self._is_keyword_only(node):
            return "entry", re.split(r"\W", self.text(node))[0]
        if node.type == "import_from_statement":
            return "statement", f"from {self.field(node, 'module_name')} import"
        if parent.type == "import_from_statement" and node != parent.child_by_field_name("module_name"):
            return "entry", self.text(node)
        if node.type == "expression_statement" and node.named_children[0].type == "assignment":
            return "statement", self.field(node.named_children[0], "left") + " ="
        if node.type == "expression_statement" and node.named_children[0].type == "string":
            return "statement", "docstring"
        described = super().describe(node, parent)
        if described and described[0] == "item" and self._is_unordered(parent):
            return "entry", described[1]
        return described

    def _is_keyword_only(self, parameter: Node) -> bool:
        before = parameter.prev_named_sibling
        while before and not self.text(before).startswith("*"):
            before = before.prev_named_sibling
        return before is not None and not self.text(parameter).startswith("*")

    def name(self, node: Node) -> str:
        name = super().name(node)
        return name.replace("'", '"') if node.type == "pair" else name

    def _is_unordered(self, brackets: Node) -> bool:
        before = self.data[max(brackets.start_byte - 30, 0) : brackets.start_byte + 20]
        return brackets.type == "set" or bool(re.search(rb"Literal\[|__all__ \+?= ", before))


class _Cpp(_GrammarReader):
    package = "tree_sitter_cuda"  # It extends the grammar of C++.
    definitions = _types(
        "function_definition class_specifier struct_specifier union_specifier enum_specifier"
        " namespace_definition preproc_function_def preproc_def"
    )
    blocks = _types(
        "if_statement for_statement for_range_loop while_statement do_statement switch_statement"
        " try_statement linkage_specification"
    )
    branches = _types("else_clause case_statement catch_clause")
    bodies = _types("translation_unit compound_statement declaration_list field_declaration_list")
    lists = _types("initializer_list enumerator_list")
    brackets = lists | _types("argument_list parameter_list template_argument_list")
    entries = _types("preproc_include")
    opaque = _types("preproc_arg")
    lexical = True

    def read(self) -> Structure:
        self.conditions, self.directives = preprocessor_conditions(to_text(bytes(self.data)).split("\n"))
        structure = super().read()
        structure.conditions = self.conditions
        structure.errors += self.conditions.errors
        return structure

    def _source(self) -> bytes:
        lines = bytes(self.data).split(b"\n")
        for span in self.directives:
            for number in span:
                lines[number] = b" " * len(lines[number])
        return _BARE_MACRO.sub(lambda match: b" " * len(match[0]), b"\n".join(lines))

    def describe(self, node: Node, parent: Node) -> tuple[Kind, str] | None:
        if node.type.endswith("_specifier") and not node.child_by_field_name("body"):
            return None
        if node.type == "enumerator" or (node.type == "field_declaration" and self.binds(node)):
            return "item", "".join(self.binds(node))
        if node.type == "parameter_list":
            return "brackets", "parameters"
        if node.type == "declaration" and parent.type in ("translation_unit", "declaration_list"):
            return "item", ", ".join(self.binds(node))
        return super().describe(node, parent)

    def name(self, node: Node) -> str:
        if node.type == "preproc_include":
            return self.text(node)
        name = self._declared(node)
        if name.isupper() and node.type == "function_definition":
            return self.header(node)  # A macro with a body, such as TORCH_LIBRARY(name, m).
        return name or node.type

    def _declared(self, node: Node) -> str:
        while inner := _field(node, "declarator"):
            node = inner
        if node.type == "reference_declarator" and node.named_children:
            return self._declared(node.named_children[-1])
        if node.type.endswith(("identifier", "_name", "template_function")):
            return self.text(node)
        return self.field(node, "name")

    def header(self, node: Node) -> str:
        if node.type.startswith("preproc"):
            return self.field(node, "name") + self.field(node, "parameters")
        return super().header(node)

    def binds(self, node: Node) -> tuple[str, ...]:
        if node.type in ("declaration", "field_declaration", "type_definition"):
            return tuple(self._declared(each) for each in node.children_by_field_name("declarator"))
        if node.type in ("enumerator", "alias_declaration"):
            return (self.field(node, "name"),)
        if node.type in self.definitions and node.type != "namespace_definition":
            return (self.name(node),)
        return ()

    def parameters(self, node: Node) -> tuple[str, ...]:
        declarator: Node | None = node
        while declarator and declarator.type != "function_declarator":
            declarator = _field(declarator, "declarator")
        parameters = _field(declarator, "parameters") if declarator else None
        return tuple(self._declared(each) for each in parameters.named_children) if parameters else ()


class _Rust(_GrammarReader):
    package = "tree_sitter_rust"
    definitions = _types(
        "function_item function_signature_item impl_item trait_item mod_item struct_item enum_item"
        " const_item static_item type_item macro_definition"
    )
    blocks = _types("if_expression for_expression while_expression loop_expression match_expression")
    branches = _types("else_clause match_arm")
    bodies = _types("source_file block declaration_list")
    lists = _types("array_expression")
    brackets = lists | _types(
        "arguments parameters tuple_expression field_declaration_list field_initializer_list"
        " enum_variant_list use_list"
    )
    entries = _types("field_declaration field_initializer shorthand_field_initializer use_declaration")
    opaque = _types("token_tree")
    lexical = True

    def describe(self, node: Node, parent: Node) -> tuple[Kind, str] | None:
        if node.type == "attribute_item":
            return None
        if node.type == "enum_variant":
            return "item", self.field(node, "name")
        if node.type == "parameters":
            return "brackets", "parameters"
        if node.type == "field_initializer_list":
            return "brackets", self.field(parent, "name") + " {"
        if node.type == "use_declaration" and _spans_lines(node):
            return "statement", self.text(node).partition("{")[0]
        return super().describe(node, parent)

    @staticmethod
    def _attributes(node: Node) -> Iterator[Node]:
        before = node.prev_named_sibling
        while before and (before.type == "attribute_item" or before.type.endswith("comment")):
            if before.type == "attribute_item":
                yield before
            before = before.prev_named_sibling

    def first_line(self, node: Node) -> int:
        return min(each.start_point.row for each in (node, *self._attributes(node)))

    def name(self, node: Node) -> str:
        name = super().name(node)
        if node.type == "impl_item":
            named = filter(None, [self.field(node, "trait"), self.field(node, "type")])
            name = "impl " + " for ".join(named)
        conditions = [text for text in map(self.text, self._attributes(node)) if text.startswith("#[cfg(")]
        return " ".join([*conditions, name])

    def _pattern(self, node: Node) -> tuple[str, ...]:
        words = re.findall(r"\b[a-z_]\w*", self.field(node, "pattern"))
        return tuple(word for word in words if word not in ("mut", "ref", "_"))

    def binds(self, node: Node) -> tuple[str, ...]:
        if node.type == "let_declaration":
            return self._pattern(node)
        if node.type == "use_declaration":
            names = re.findall(r"(\w+) ?[,;}]", self.text(node))
            return tuple(name for name in names if name not in ("self", "_"))
        if node.type == "enum_variant" or (node.type in self.definitions and node.type != "impl_item"):
            return (self.field(node, "name"),)
        return ()

    def parameters(self, node: Node) -> tuple[str, ...]:
        parameters = _field(node, "parameters")
        each_one = parameters.named_children if parameters else []
        return tuple(name for each in each_one for name in self._pattern(each))


class _Shell(_GrammarReader):
    package = "tree_sitter_bash"
    definitions = _types("function_definition")
    blocks = _types("if_statement for_statement c_style_for_statement while_statement case_statement")
    branches = _types("elif_clause else_clause case_item")
    bodies = _types("program compound_statement do_group subshell if_statement") | branches
    lists = brackets = _types("array")
    opaque = _types("heredoc_body string raw_string")

    def describe(self, node: Node, parent: Node) -> tuple[Kind, str] | None:
        if node.type in self.blocks:
            return "block", self.header(node)
        if parent.type == "array":
            return "item", self.text(node)
        if parent.type in self.bodies and (names := self._assigned(node)):
            return "item", f"{names[0]}="
        return super().describe(node, parent)

    def header(self, node: Node) -> str:
        closer = {"case_statement": "in", "case_item": ")"}.get(node.type)
        ends = [child.end_byte for child in node.children if child.type == closer]
        return self.text(node, ends[0]) if ends else super().header(node)

    def opening(self, node: Node) -> str:
        if _spans_lines(node):
            return one_line(self.code[node.start_point.row].rstrip().removesuffix("\\"))
        return self.text(node)

    def _assigned(self, node: Node) -> tuple[str, ...]:
        nodes = node.named_children if node.type == "declaration_command" else [node]
        return tuple(self.field(each, "name") for each in nodes if each.type == "variable_assignment")

    def binds(self, node: Node) -> tuple[str, ...]:
        if node.type in ("function_definition", "for_statement"):
            return (self.field(node, "name", "variable"),)
        return self._assigned(node)


class _Yaml(_GrammarReader):
    package = "tree_sitter_yaml"  # It reads JSON too.
    opaque = _types("block_scalar")

    def describe(self, node: Node, parent: Node) -> tuple[Kind, str] | None:
        if node.type in ("block_mapping_pair", "flow_pair"):
            return "entry", self.field(node, "key").strip("\"'")
        if node.type == "block_sequence_item" or parent.type == "flow_sequence":
            return "item", self._item(node)
        if node.type == "document":
            lines = self.code[node.start_point.row : node.end_point.row + 1]
            kinds = [one_line(line) for line in lines if line.startswith("kind:")]
            return ("item", kinds[0]) if kinds else None
        return None

    def _item(self, node: Node) -> str:
        mapping = node
        while not mapping.type.endswith("_mapping"):
            inner = [each for each in mapping.named_children if each.type != "comment"]
            if not inner or mapping.type.endswith("_sequence"):
                return one_line(self.code[node.start_point.row]).rstrip(",")
            mapping = inner[-1]
        pairs = {self.field(pair, "key").strip("\"'"): pair for pair in mapping.named_children}
        for key in _YAML_NAMING_KEYS:
            if key in pairs:
                return f"- {self.text(pairs[key])[:300]}"
        first = next((pair for key, pair in pairs.items() if key), node)
        return f"- {one_line(self.code[first.start_point.row]).lstrip('- ')}"

    def binds(self, node: Node) -> tuple[str, ...]:
        value = _field(node, "value")
        anchor = value.named_children[:1] if value else []
        return tuple(self.text(each).lstrip("&") for each in anchor if each.type == "anchor")


class _Toml(_GrammarReader):
    package = "tree_sitter_toml"

    def describe(self, node: Node, parent: Node) -> tuple[Kind, str] | None:
        key = self.text(node.named_children[0]).replace('"', "") if node.named_children else ""
        if node.type == "pair":
            return "entry", key
        if node.type == "table":
            return "entry", f"[{key}]"
        if node.type == "table_array_element":
            first = [self.text(each) for each in node.named_children if each.type == "pair"][:1]
            return "item", f"[[{key}]] {''.join(first)[:300]}"
        if parent.type != "array":
            return None
        if self._lists_packages(parent) and (pin := requirement_label(self.text(node).strip("\"'"))):
            return "entry", pin
        return "item", self.opening(node)

    def _lists_packages(self, array: Node) -> bool:
        holder = array.parent
        while holder and holder.type in ("pair", "table"):
            if re.search(r"dependenc|requires", self.text(holder.named_children[0])):
                return True
            holder = holder.parent
        return False


_READERS: dict[str, type[_GrammarReader]] = {
    "python": _Python,
    "c++": _Cpp,
    "rust": _Rust,
    "shell": _Shell,
    "yaml": _Yaml,
    "toml": _Toml,
}


@functools.cache
def _parser(package: str) -> Parser:
    return Parser(Language(importlib.import_module(package).language()))


def _spans_lines(node: Node) -> bool:
    return node.end_point.row > node.start_point.row


def _field(node: Node, *names: str) -> Node | None:
    return next(filter(None, map(node.child_by_field_name, names)), None)


def _count_errors(top: Node) -> int:
    count = 0
    pending = [top] if top.has_error else []
    while pending:
        node = pending.pop()
        count += node.is_error or node.is_missing
        pending += [child for child in node.children if child.has_error]
    return count


def parse(language: str, text: str) -> Structure:
    return _READERS[language](text).read()
