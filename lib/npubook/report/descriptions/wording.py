"""Composing Markdown from the phrases of `words/descriptions.yaml` and from short source code."""

import ast
import copy
import functools
import re
import string
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from npubook.report.markdown import format_code
from npubook.util.python_ast import get_dotted_name, get_last_name

MAX_CODE_LENGTH = 56
_MAX_DOTTED_NAME_LENGTH = 24
_SCRIPT_BOUNDARY_PATTERN = re.compile("[\u4e00-\u9fff][`A-Za-z0-9]|[`A-Za-z0-9][\u4e00-\u9fff]")


@dataclass(frozen=True)
class Wording:
    """The phrases of one language by key. A phrase has `str.format` fields, and no spaces around them in Chinese."""

    phrases: Mapping[str, str]

    def format_phrase(self, key: str, /, **fields: object) -> str:
        """Return the phrase `key` with `fields` filled in, and a space between Chinese and Latin text or code."""
        text = ""
        for literal, name, _, _ in string.Formatter().parse(self.phrases[key]):
            for part in (literal, str(fields[name]) if name else ""):
                text += " " + part if _SCRIPT_BOUNDARY_PATTERN.fullmatch(text[-1:] + part[:1]) else part
        return text

    def join_phrases(self, texts: Iterable[str], key: str = "items") -> str:
        """Join `texts` pairwise with the phrase `key`, whose fields are `first` and `second`."""
        items = list(texts)
        return functools.reduce(lambda a, b: self.format_phrase(key, first=a, second=b), items) if items else ""


class _NameShortener(ast.NodeTransformer):
    """Removes the module path from long dotted names under `torch`."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """Return `node` from its first capitalized component, or else as its last component, if it is such a name."""
        name = get_dotted_name(node)
        if not name.startswith("torch.") or len(name) <= _MAX_DOTTED_NAME_LENGTH:
            return self.generic_visit(node)
        class_path = re.search(r"\.(_?[A-Z][a-z].*)", name)
        return ast.Name(class_path[1] if class_path else node.attr)


def quote_code(node: ast.AST, max_length: int = MAX_CODE_LENGTH) -> str:
    """Return the source of `node` as a Markdown code span; empty if it is longer than `max_length`."""
    source = ast.unparse(_NameShortener().visit(copy.deepcopy(node)))
    return format_code(source) if len(source) <= max_length and "\n" not in source else ""


def quote_or_name(node: ast.AST) -> str:
    """Return the source of `node` as a code span if it is short, and otherwise its callee or its last name."""
    callee = quote_code(node.func) if isinstance(node, ast.Call) else ""
    return quote_code(node) or callee or format_code(get_last_name(node) or ast.unparse(node))
