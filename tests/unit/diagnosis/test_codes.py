"""docs/codes.md lists exactly the codes that the source can give."""

import ast
import re

from muster.manifest.problems import Problem
from tests.support.needs import REPOSITORY


def written_codes(module):
    """Every text that is passed, assigned or defaulted to something named `code`."""
    nodes = list(ast.walk(module))
    signatures = {"Problem": Problem._fields} | {
        node.name: [each.arg for each in node.args.args if each.arg != "self"]
        for node in nodes
        if isinstance(node, ast.FunctionDef)
    }
    bound = [pair for node in nodes for pair in bindings(node, signatures)]
    constants = {name: value for name, value in bound if name.isupper()}
    for name, value in bound:
        if name == "code":
            yield from texts(constants.get(getattr(value, "id", ""), value))


def bindings(node, signatures):
    match node:
        case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called)):
            yield from zip(signatures.get(called, ()), node.args, strict=False)
            yield from ((each.arg or "", each.value) for each in node.keywords)
        case ast.Assign(targets=[ast.Tuple(elts=names)], value=ast.Tuple(elts=values)):
            yield from zip(map(ast.unparse, names), values, strict=False)
        case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
            yield ast.unparse(target), node.value


def texts(value):
    match value:
        case ast.Constant(value=str(text)) if text:
            yield text
        case ast.IfExp():
            yield from (*texts(value.body), *texts(value.orelse))


def test_the_page_and_the_source_have_the_same_codes():
    sources = (REPOSITORY / "src/muster").rglob("*.py")
    given = {code for path in sources for code in written_codes(ast.parse(path.read_text()))}
    listed = re.findall(r"^\| `([a-z-]+)` \|", (REPOSITORY / "docs/codes.md").read_text(), re.M)

    assert len(listed) == len(set(listed))
    assert set(listed) == given
