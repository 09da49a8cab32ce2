"""Parses a function body into the kinds of statement that `frames` executes.

A `switch` becomes a chain of `if` nodes. The condition of a `loop` becomes the one under which its body runs to the end
at least once.
"""

from dataclasses import replace

from npubook.forecast.cpp.statements import StatementParser
from npubook.forecast.cpp.syntax import EMPTY_BLOCK, UNKNOWN_NODE, Node

_JUMPS = ("break", "continue")


def parse_body(text: str) -> Node:
    """Return the tree of the statement `text`. Raises `MalformedSourceError` if its brackets are unbalanced."""
    return _LoweringParser(text).parse_statement()


class _LoweringParser(StatementParser):
    """Lowers each statement after those that it contains."""

    def is_semicolon_optional(self, statement: Node) -> bool:
        """Return whether `statement` is the call of a macro."""
        return statement.kind == "call" and statement.text.isupper()

    def parse_known_statement(self) -> Node:
        """Parse and lower a statement of a supported kind. An `opaque` condition is unknown."""
        start = self.index
        node = super().parse_known_statement()
        if node.kind == "if" and node.children[0].kind == "opaque":
            return replace(node, children=(UNKNOWN_NODE, *node.children[1:]))
        if node.kind == "switch":
            return self.build_opaque_node(start) if node.children[0].kind == "opaque" else _lower_switch(node)
        return _lower_loop(node) if node.kind == "loop" else node


def _lower_loop(loop: Node) -> Node:
    """Return `loop` without jumps where possible. The variable of a range-based loop is any element of the range."""
    initialization, condition, body, increment = loop.children
    if loop.text == "do":
        condition = UNKNOWN_NODE
    elif condition.kind == "opaque":
        condition, increment = UNKNOWN_NODE, condition
    elif loop.text == "range":
        variable = replace(initialization, children=(Node("any_element", "", (condition,)),))
        initialization, condition = Node("declarations", "", (variable,)), Node("has_elements", "", (condition,))
    body = _replace_jumps(body.children if body.kind == "block" else (body,))
    return Node("loop", "", (initialization, UNKNOWN_NODE if _contains_jump(body) else condition, body, increment))


def _lower_switch(switch: Node) -> Node:
    """Return the chain of `if` nodes that is equivalent to `switch`."""
    subject, *children = switch.children
    statements: list[Node] = []
    labels: list[tuple[Node, int]] = []
    for child in children:
        if child.kind in ("case", "default"):
            labels.append((child, len(statements)))
        else:
            statements += child.children if child.kind == "block" else [child]
    default_index = next((index for label, index in labels if label.kind == "default"), len(statements))
    chain = _get_case_body(statements[default_index:])
    for label, index in reversed(labels):
        if label.kind == "case":
            condition = Node("binary", "==", (subject, *label.children))
            chain = Node("if", f"{switch.text} == {label.text}", (condition, _get_case_body(statements[index:]), chain))
    return chain


def _contains_jump(node: Node) -> bool:
    """Return whether `node` contains a `break` or `continue` outside any loop."""
    return node.kind in _JUMPS or (node.kind in ("if", "block") and any(map(_contains_jump, node.children)))


def _replace_jumps(statements: tuple[Node, ...]) -> Node:
    """Return the loop body `statements`, with what follows `if (...) { ...; continue; }` moved to an `else`.

    The same is done for `break`. The condition of a `continue` is wrapped in a `filter` node.
    """
    for index, statement in enumerate(statements):
        if statement.kind == "if" and statement.children[2] == EMPTY_BLOCK:
            condition, branch, _ = statement.children
            *others, last = (branch.kind == "block" and branch.children) or (branch,)
            if last.kind in _JUMPS:
                condition = Node("filter", "", (condition,)) if last.kind == "continue" else condition
                children = condition, Node("block", "", tuple(others)), _replace_jumps(statements[index + 1 :])
                return Node("block", "", (*statements[:index], replace(statement, children=children)))
    return Node("block", "", statements)


def _get_case_body(statements: list[Node]) -> Node:
    """Return the `statements` before the first `break`. With a conditional `break`, they may or may not run."""
    end = next((index for index, node in enumerate(statements) if node.kind in ("break", "return")), len(statements))
    body = Node("block", "", tuple(node for node in statements[: end + 1] if node.kind != "break"))
    return Node("loop", "", (EMPTY_BLOCK, UNKNOWN_NODE, body, EMPTY_BLOCK)) if _contains_jump(body) else body
