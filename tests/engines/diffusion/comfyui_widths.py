"""Finds in ComfyUI's source the weights from whose stored widths it tells what a model is."""

import ast
from collections.abc import Iterator

WRAPPER = "key_prefix"  # fp8conv takes that off by itself


class Reader(ast.NodeVisitor):
    """Follows a function's variables from top to bottom, as far as they hold names or tensors."""

    def __init__(self) -> None:
        self.variables: dict[str, ast.expr] = {}
        self.found: set[str] = set()

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        self.variables = {}
        self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> None:
        self.generic_visit(node)
        if isinstance(node.targets[0], ast.Name):
            self.variables[node.targets[0].id] = self.resolved(node.value)

    def visit_Subscript(self, node: ast.Subscript) -> None:
        self.generic_visit(node)
        shape = self.resolved(node.value)
        is_shape = isinstance(shape, ast.Attribute) and shape.attr == "shape"
        if isinstance(shape, ast.Attribute) and is_shape and ast.unparse(node.slice) in ("1", "-1"):
            self.found.update(self.keys_of(self.resolved(shape.value)))

    def resolved(self, node: ast.expr) -> ast.expr:
        return self.variables.get(node.id, node) if isinstance(node, ast.Name) else node

    def keys_of(self, tensor: ast.expr) -> Iterator[str]:
        match tensor:
            case ast.Subscript(slice=key) | ast.Call(ast.Attribute(attr="get"), [key, *_]):
                yield self.glob_of(key)

    def glob_of(self, node: ast.expr) -> str:
        match self.resolved(node):
            case ast.Constant(str(text)):
                return text
            case ast.Name(name):
                return "" if name == WRAPPER else "*"
            case ast.BinOp(left, ast.Add(), right):
                return self.glob_of(left) + self.glob_of(right)
            case ast.JoinedStr(parts):
                return "".join(map(self.glob_of, parts))
            case ast.FormattedValue(value):
                return self.glob_of(value)
            case ast.Call(ast.Attribute(ast.Constant(str(template)), "format"), arguments):
                return template.format(*map(self.glob_of, arguments))
        return "*"


def widths_read_in(source: str) -> set[str]:
    reader = Reader()
    reader.visit(ast.parse(source))
    return {glob for glob in reader.found if glob.endswith(".weight")}
