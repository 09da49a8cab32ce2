"""The syntax tree of C++. Parentheses give the children of each kind of node.

Expressions: `name`, `number`, `string`, `lambda`, `unknown`, `list` (elements), `call` (arguments), `method` and
`invocation` (target, arguments), `member` (target), `subscript` (target, indexes), `unary`, `binary` and `conditional`
(operands), and `assignment` (target, new value).

Statements: an expression, `block` (statements), `if` (condition, two statements), `loop` (initialization, condition,
body, increment), `switch` (subject, statements and labels), the labels `case` (value) and `default`, `return` and
`throw` (optional value), `break`, `continue`, `declarations` (each `declaration`), `declaration` (initializer or
`uninitialized`), and `opaque` (the names in code that cannot be parsed).
"""

from dataclasses import dataclass


class MalformedSourceError(ValueError):
    """A source file, or a part of one, cannot be parsed."""


@dataclass(slots=True)
class Node:
    """A node of the syntax tree. Nodes are shared, so none is modified."""

    kind: str
    text: str = ""
    """The name, operator or literal; the source text of a condition; the keyword of a loop; opaque tokens."""
    children: tuple["Node", ...] = ()
    offset: int = 0
    """The position in the parsed text."""
    type_name: str = ""
    """The declared type, or the template arguments of a call."""


EMPTY_BLOCK = Node("block")
UNKNOWN_NODE = Node("unknown")
