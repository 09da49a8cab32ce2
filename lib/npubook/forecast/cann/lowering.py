"""Parses a function body into the kinds of statement that `interpreter` executes, with its macros expanded.

Blocks are flattened, so they have no scope, and the body of a control structure is always a block. An expression
statement is wrapped in an `expression` node. The children of a `loop` are its condition or range, its body, and a
`list` of the names that an iteration may modify; `text` is its variable if it is range-based. With a `break` in it, its
kind is `breakable_loop`. The offset of a statement is that of its first token, or of the macro call.
"""

from collections.abc import Callable, Iterator

from npubook.forecast.cann.macros import CHECK_MACROS, IGNORED_PREFIXES, CheckMacro, Macro
from npubook.forecast.cpp.expressions import ASSIGNMENT_OPERATORS
from npubook.forecast.cpp.statements import StatementParser
from npubook.forecast.cpp.syntax import EMPTY_BLOCK, Node

MUTATING_METHODS = frozenset(("push_back", "emplace_back", "insert", "emplace", "erase", "clear", "assign", "resize"))
_CASTS = frozenset(("static_cast", "const_cast", "reinterpret_cast"))
_MAX_MACRO_DEPTH = 8


def _build_block(statements: list[Node]) -> Node:
    """Return the block of `statements`."""
    return Node("block", "", tuple(statements))


def _list_modified_names(tokens: list[str]) -> Iterator[str]:
    """Yield the tokens that may be variables which the statement `tokens` modifies."""
    for index, token in enumerate(tokens[:-1]):
        if token in ASSIGNMENT_OPERATORS or token in ("++", "--"):
            yield tokens[index - 1]
        if token in ("++", "--", "&"):
            yield tokens[index + 1]
        elif token in MUTATING_METHODS:
            yield tokens[index - 2]


class LoweringParser(StatementParser):
    """Parses each statement into a block of lowered statements."""

    def __init__(self, text: str, find_macro: Callable[[str], Macro | None], macro_depth: int = 0) -> None:
        """Tokenize `text`, which results from `macro_depth` nested expansions of the macros of `find_macro`."""
        super().__init__(text)
        self._find_macro = find_macro
        self._macro_depth = macro_depth

    def is_finished(self) -> bool:
        """Return whether every token has been consumed."""
        return not self.tokens[self.index]

    def build_call(self, call: Node, bracket: str) -> Node:
        """Return the operand of a cast, the list of a braced constructor, and otherwise `call`."""
        if bracket == "{":
            return Node("list", "", call.children)
        return call.children[0] if call.text in _CASTS and call.children else call

    def is_semicolon_optional(self, statement: Node) -> bool:
        """Return whether the cursor is at the end of a macro's argument or body."""
        return self.tokens[self.index] in (")", ",", "")

    def parse_statement(self) -> Node:
        """Parse the next statement into a block. Raises `MalformedSourceError` if it is not terminated."""
        node = super().parse_statement()
        return node if node.kind == "block" else _build_block([node])

    def parse_known_statement(self) -> Node:
        """Parse a statement of a supported kind into a block."""
        start, token = self.index, self.tokens[self.index]
        if token.isupper() and self.tokens[start + 1] == "(" and (statements := self._parse_macro(token)) is not None:
            self.accept_token(";")
            return _build_block(statements)
        return _build_block(self._lower_statement(super().parse_known_statement(), start))

    def _lower_statement(self, node: Node, start: int) -> list[Node]:
        """Return the statements for `node`, which spans the tokens from `start` up to the cursor."""
        kind, children, offset = node.kind, node.children, self.offsets[start]
        if kind == "block":
            return [statement for block in children for statement in block.children]
        if kind == "declarations":
            return [Node("declaration", child.text, child.children, offset, child.type_name) for child in children]
        if kind == "loop":
            return self._lower_loop(node, start)
        if kind == "throw" or (kind in ("if", "switch") and children[0].kind == "opaque"):
            return [self.build_opaque_node(start)]
        if kind in ("if", "switch", "return", "break", "continue"):
            return [Node(kind, "", children, offset)]
        return [Node("expression", "", (node,), offset)]

    def _lower_loop(self, loop: Node, start: int) -> list[Node]:
        """Return the statements for `loop`, which spans the tokens from `start` up to the cursor."""
        initialization, condition, body, _ = loop.children
        if loop.text in ("try", "catch") or condition.kind == "opaque":
            return [self.build_opaque_node(start)]
        tokens = self.tokens[start : self.index]
        if loop.text == "do":
            if condition.text in ("0", "false") and "break" not in tokens and "continue" not in tokens:
                return list(body.children)
            condition = Node("number", "1")
        names = Node("list", "", tuple(Node("name", name) for name in _list_modified_names(tokens)))
        kind = "breakable_loop" if "break" in tokens else "loop"
        return [
            *initialization.children,
            Node(kind, initialization.text, (condition, body, names), self.offsets[start]),
        ]

    def _parse_macro(self, name: str) -> list[Node] | None:
        """Parse a call of the macro `name`; return None, consuming nothing, if it is not defined."""
        end = self.find_group_end(self.index + 1)
        statements: list[Node] = []
        if name in CHECK_MACROS:
            statements.append(self._parse_check(CHECK_MACROS[name], end))
        elif not name.startswith(IGNORED_PREFIXES):
            macro = self._find_macro(name)
            if macro is None or self._macro_depth >= _MAX_MACRO_DEPTH:
                return None
            text = " ".join(macro.expand_call(self.tokens[self.index + 2 : end - 1]))
            parser = LoweringParser(text, self._find_macro, self._macro_depth + 1)
            parser.offsets = [self.offsets[self.index]] * len(parser.offsets)
            while not parser.is_finished():
                statements += parser.parse_statement().children
        self.index = end
        return statements

    def _parse_check(self, macro: CheckMacro, end: int) -> Node:
        """Parse a call of the check `macro`, which ends before the token `end`, into an `if`."""
        offset = self.offsets[self.index]
        self.index += 2
        operands = []
        for _ in range(macro.operand_count):
            operands.append(self.parse_expression())
            self.expect_token(",")
        actions: list[Node] = []
        if macro.returns_argument:
            actions.append(Node("return", "", (self.parse_expression(),), offset))
        else:
            while self.index < end - 1:
                if not self.accept_token(","):
                    actions += self.parse_known_statement().children
        actions = [Node(action.kind, action.text, action.children, offset, action.type_name) for action in actions]
        return Node("if", "", (macro.build_failure(*operands), _build_block(actions), EMPTY_BLOCK), offset)
