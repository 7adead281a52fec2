"""A script that parses JavaScript from standard input, and writes its literals and calls as JSON.

Nothing is executed. The output is one value of the form that `javascript_syntax` describes, or
{"kind": "error", "line": N} for a syntax error.
"""

import json
import re
import sys
from collections import Counter
from typing import Any

import tree_sitter_javascript
from tree_sitter import Language, Node, Parser, Query, QueryCursor

_LANGUAGE = Language(tree_sitter_javascript.language())
_BINDINGS = """
(variable_declarator name: (identifier) @name value: (_) @value)
(assignment_expression left: (identifier) @name right: (_) @value)
(augmented_assignment_expression left: (identifier) @name) @value
(formal_parameters (identifier) @name @value)
(arrow_function parameter: (identifier) @name @value)
"""
_NAME_FIELDS = {"variable_declarator": "name", "assignment_expression": "left"}
_CONSTANTS = {"true": True, "false": False, "null": None, "undefined": None}
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "v": "\v", "0": "\0", "\n": ""}
_ESCAPE = re.compile(r"\\(?:u\{([0-9a-fA-F]{1,5})\}|u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))", re.S)
_MAX_RECURSION_DEPTH = 10_000  # each + of a concatenation is one level
_MAX_NAME_LENGTH = 60


def get_text(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""


def get_children(node: Node | None) -> list[Node]:
    """Omit punctuation and comments. `Node.named_children` would keep every subtree in memory."""
    if node is None:
        return []
    children = []
    cursor = node.walk()
    has_child = cursor.goto_first_child()
    while has_child:
        child = cursor.node
        if child and child.is_named and not child.is_extra:
            children.append(child)
        has_child = cursor.goto_next_sibling()
    return children


def decode_string(text: str) -> str:
    def replace_escape(match: re.Match[str]) -> str:
        digits = match[1] or match[2] or match[3]
        return chr(int(digits, 16)) if digits else _ESCAPES.get(match[4], match[4])

    if "\\" not in text:
        return text
    utf16 = _ESCAPE.sub(replace_escape, text).encode("utf-16", "surrogatepass")
    return utf16.decode("utf-16", "replace")  # joins surrogate pairs


def find_error_line(node: Node) -> int | None:
    """Return the line of the first syntax error."""
    if not node.has_error:
        return None
    while child := next((child for child in node.children if child.has_error), None):
        node = child
    return node.start_point.row + 1


class Converter:
    """Converts a syntax tree, and substitutes the string variables that are assigned only once."""

    def __init__(self, root: Node) -> None:
        matches = QueryCursor(Query(_LANGUAGE, _BINDINGS)).matches(root)
        bindings = [(get_text(match["name"][0]), match["value"][0]) for _, match in matches]
        assignment_counts = Counter(name for name, _ in bindings)
        self._strings: dict[str, str] = {}
        for name, node in bindings:
            is_string = node.type in ("string", "template_string", "binary_expression")
            if is_string and assignment_counts[name] == 1:
                value = self.convert_node(node, name)
                if isinstance(value, str):
                    self._strings[name] = value

    def convert_node(self, node: Node, name: str) -> Any:
        """`name` is that of the variable or property whose value contains `node`."""
        line = node.start_point.row + 1
        match node.type:
            case "string":
                return decode_string(get_text(node)[1:-1])
            case "number":
                return get_text(node)
            case "unary_expression" if re.fullmatch(r"-[\d.]+", get_text(node)):
                return get_text(node)
            case "true" | "false" | "null" | "undefined":
                return _CONSTANTS[node.type]
            case "identifier" if get_text(node) in self._strings:
                return self._strings[get_text(node)]
            case "array":
                values = [self.convert_node(child, name) for child in get_children(node)]
                return {"kind": "array", "line": line, "name": name, "values": values}
            case "object":
                return self._convert_object(node, name)
            case "call_expression":
                return self._convert_call(node, name)
            case "variable_declarator" | "assignment_expression":
                target = get_text(node.child_by_field_name(_NAME_FIELDS[node.type]))
                name = " ".join(target[:_MAX_NAME_LENGTH].split())
        values = [self.convert_node(child, name) for child in get_children(node)]
        if node.type == "string_fragment" or node.type == "escape_sequence":
            return decode_string(get_text(node))
        is_concatenation = node.type == "template_string" or (
            node.type == "binary_expression"
            and get_text(node.child_by_field_name("operator")) == "+"
            and any(child.type != "number" for child in get_children(node))
        )
        is_transparent = node.type in ("parenthesized_expression", "template_substitution")
        if (is_concatenation or is_transparent) and all(isinstance(part, str) for part in values):
            return "".join(values)
        return build_code(line, values)

    def _convert_object(self, node: Node, name: str) -> dict[str, Any]:
        keys = []
        values = []
        for child in get_children(node):
            key_node = child.child_by_field_name("key")
            key = get_text(key_node or child)[:_MAX_NAME_LENGTH]
            if key_node and key_node.type == "string":
                key = self.convert_node(key_node, name)
            keys.append(key)
            values.append(self.convert_node(child.child_by_field_name("value") or child, key))
        line = node.start_point.row + 1
        return {"kind": "object", "line": line, "name": name, "values": values, "keys": keys}

    def _convert_call(self, node: Node, name: str) -> dict[str, Any]:
        """Convert `receiver.method(arguments)`. Those of `push` become an array."""
        function = node.child_by_field_name("function") or node
        receiver = function.child_by_field_name("object")
        method = function.child_by_field_name("property")
        is_named = method is not None or function.type == "identifier"
        callee = get_text(method or function) if is_named else ""
        if callee == "push":
            name = " ".join(get_text(receiver)[:_MAX_NAME_LENGTH].split())
        arguments = get_children(node.child_by_field_name("arguments"))
        call = {
            "kind": "array" if callee == "push" else "call",
            "line": (method or node).start_point.row + 1,
            "name": name if callee == "push" else callee,
            "values": [self.convert_node(argument, name) for argument in arguments],
        }
        prefix = [self.convert_node(function, name)] if function is not node else []
        return build_code(node.start_point.row + 1, [*prefix, call])


def build_code(line: int, values: list[Any]) -> dict[str, Any]:
    """Represent code by the arrays, objects and calls that it contains."""
    contents: list[Any] = []
    for value in values:
        if isinstance(value, dict):
            contents += value["values"] if value["kind"] == "code" else [value]
    return {"kind": "code", "line": line, "name": "", "values": contents}


def find_missing_comma_line(root: Node) -> int | None:
    """An item with no comma before it is valid JavaScript, but is a subscript and is lost."""
    pattern = "(subscript_expression index: (sequence_expression) @index)"
    nodes = QueryCursor(Query(_LANGUAGE, pattern)).captures(root).get("index", [])
    return min((node.start_point.row + 1 for node in nodes), default=None)


def convert_script(script: bytes) -> Any:
    parser = Parser(_LANGUAGE)
    # An excerpt of an array and a JSON object are expressions only inside brackets.
    is_excerpt = re.match(rb"(?:\s|//.*+|/\*(?s:.*?)\*/)*+[\[{]", script) is not None
    root = parser.parse(b"[" + script + b"\n]" if is_excerpt else script).root_node
    if is_excerpt and root.has_error:
        unwrapped_root = parser.parse(script).root_node
        if not unwrapped_root.has_error:
            root = unwrapped_root
    if error_line := find_error_line(root) or find_missing_comma_line(root):
        return {"kind": "error", "line": error_line, "name": "", "values": []}
    program = Converter(root).convert_node(root, "")
    if is_excerpt and root.end_byte > len(script) and len(program["values"][0]["values"]) == 1:
        return build_code(1, program["values"][0]["values"])  # without the added brackets
    return program


if __name__ == "__main__":
    sys.setrecursionlimit(_MAX_RECURSION_DEPTH)
    try:
        sys.stdout.write(json.dumps(convert_script(sys.stdin.buffer.read())))
    except RecursionError:
        raise MemoryError from None
