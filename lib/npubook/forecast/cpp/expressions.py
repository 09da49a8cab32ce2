"""A parser for C++ expressions. It knows no types, and guesses where `<` opens template arguments."""

import re

from npubook.forecast.cpp.lexer import CLOSING_BRACKETS, DEPTH_CHANGES, is_identifier, locate_tokens
from npubook.forecast.cpp.syntax import UNKNOWN_NODE, MalformedSourceError, Node

_PRECEDENCE_GROUPS = ("|| or", "&& and", "|", "^", "&", "== !=", "< <= > >=", "<<", "+ -", "* / %")
_PRECEDENCES = {symbol: rank for rank, group in enumerate(_PRECEDENCE_GROUPS, 1) for symbol in group.split()}
ASSIGNMENT_OPERATORS = frozenset(("=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<="))
_OPERATOR_ALIASES = {"or": "||", "and": "&&", "not": "!"}
_PREFIXES = frozenset(("!", "not", "-", "+", "~", "*", "&", "++", "--"))
_SUFFIXES = frozenset((".", "->", "[", "(", "++", "--"))
_CAST_TYPE_PATTERN = re.compile(
    r"(const )?(\S+ \*|\w+_t|(unsigned )?int|uint|long|float|double|bool|char|void|(op::)?DataType)"
)


class ExpressionParser:
    """A cursor over the tokens of a text. Its methods raise `MalformedSourceError` for unsupported syntax."""

    def __init__(self, text: str) -> None:
        """Tokenize the preprocessed `text`."""
        self.text = text
        self.tokens, self.offsets = locate_tokens(text)
        self.tokens += "", "", ""
        self.offsets.extend((len(text), len(text)))
        self.index = 0

    def read_token(self) -> str:
        """Consume and return the next token."""
        token = self.tokens[self.index]
        if not token:
            raise MalformedSourceError("the code ends inside a statement")
        self.index += 1
        return token

    def accept_token(self, token: str) -> bool:
        """Consume the next token if it is `token`, and return whether it was."""
        is_next = self.tokens[self.index] == token
        self.index += is_next
        return is_next

    def expect_token(self, token: str) -> None:
        """Consume the next token, which must be `token`."""
        if not self.accept_token(token):
            raise MalformedSourceError(f"expected {token!r}, found {self.tokens[self.index]!r}")

    def get_text_since(self, index: int) -> str:
        """Return the source from the token `index` up to the cursor, with normalized whitespace."""
        return " ".join(self.text[self.offsets[index] : self.offsets[self.index]].split())

    def find_group_end(self, start: int) -> int:
        """Return the index after the token `start`, or after its whole group if it is an opening bracket."""
        tokens, depth = self.tokens, 0
        for index in range(start, len(tokens) - 3):
            depth += DEPTH_CHANGES.get(tokens[index], 0)
            if depth <= 0:
                return index + 1
        raise MalformedSourceError("the code ends inside a statement")

    def skip_group(self) -> None:
        """Consume one token, or a whole group if it is an opening bracket."""
        self.index = self.find_group_end(self.index)

    def find_template_end(self, index: int) -> int | None:
        """Return the index after the template arguments that start at the token `index`; None if none do."""
        depth = 0
        while (token := self.tokens[index]) == "<" or depth:
            if not (token in ("<", ">", ",", "*", "&") or token[:1].isdigit() or is_identifier(token)):
                return None
            depth += (token == "<") - (token == ">")
            index += 1
            if not depth:
                return index
        return None

    def parse_expression(self) -> Node:
        """Parse an assignment or a conditional expression."""
        left = self._parse_binary(1)
        symbol = self.tokens[self.index]
        if symbol == "?":
            self.index += 1
            first = self.parse_expression()
            self.expect_token(":")
            return Node("conditional", "", (left, first, self.parse_expression()))
        if symbol in ASSIGNMENT_OPERATORS:
            self.index += 1
            right = self.parse_expression()
            value = right if symbol == "=" else Node("binary", symbol[:-1], (left, right))
            return Node("assignment", symbol, (left, value))
        return left

    def parse_list(self, closing_bracket: str) -> tuple[Node, ...]:
        """Parse comma-separated expressions, and consume `closing_bracket`."""
        items = []
        while self.tokens[self.index] != closing_bracket:
            items.append(self.parse_expression())
            if self.tokens[self.index] != closing_bracket:
                self.expect_token(",")
        self.index += 1
        return tuple(items)

    def build_call(self, call: Node, bracket: str) -> Node:
        """Return the node for the call, constructor or cast `call`, whose arguments follow the opening `bracket`."""
        return call

    def _parse_binary(self, minimum_precedence: int) -> Node:
        """Parse the operators that bind at least as tightly as `minimum_precedence`."""
        left = self._parse_unary()
        while (precedence := _PRECEDENCES.get(self.tokens[self.index], 0)) >= minimum_precedence:
            offset, symbol = self.offsets[self.index], self.read_token()
            if symbol == ">" and self.accept_token(">"):  # two tokens, as they also close nested templates
                symbol, precedence = ">>", _PRECEDENCES["<<"]
            symbol = _OPERATOR_ALIASES.get(symbol, symbol)
            left = Node("binary", symbol, (left, self._parse_binary(precedence + 1)), offset)
        return left

    def _parse_unary(self) -> Node:
        """Parse prefix operators and C casts."""
        token = self.tokens[self.index]
        if token in _PREFIXES:
            self.index += 1
            if token in ("++", "--"):
                return Node("assignment", token, (self._parse_unary(), UNKNOWN_NODE))
            return Node("unary", _OPERATOR_ALIASES.get(token, token), (self._parse_unary(),))
        if token == "(" and ")" in (following := self.tokens[self.index + 1 : self.index + 5]):
            type_name = " ".join(following[: following.index(")")])
            if _CAST_TYPE_PATTERN.fullmatch(type_name):
                self.index += following.index(")") + 2
                return self.build_call(Node("call", "static_cast", (self._parse_unary(),), type_name=type_name), "(")
        node = self._parse_primary()
        return self._parse_suffixes(node) if self.tokens[self.index] in _SUFFIXES else node

    def _parse_primary(self) -> Node:
        """Parse a name, call, literal, lambda, or a parenthesized or braced expression."""
        offset, token = self.offsets[self.index], self.tokens[self.index]
        if token == "[":
            return self._parse_lambda()
        if is_identifier(token):
            self.index += 1
            template_arguments = self._read_template_arguments() if self.tokens[self.index] == "<" else ""
            if (bracket := self.tokens[self.index]) in ("(", "{"):
                self.index += 1
                arguments = self.parse_list(CLOSING_BRACKETS[bracket])
                return self.build_call(Node("call", token.lstrip(":"), arguments, offset, template_arguments), bracket)
            return UNKNOWN_NODE if template_arguments else Node("name", token.lstrip(":"))
        self.read_token()
        if token == "(":
            items = self.parse_list(")")
            return items[0] if len(items) == 1 else UNKNOWN_NODE
        if token == "{":
            return Node("list", "", self.parse_list("}"))
        if token[0] == '"' and len(token) > 1:
            text = token[1:-1]
            while self.tokens[self.index].startswith('"'):
                text += self.read_token()[1:-1]
            return Node("string", text.replace('\\"', '"').replace("\\n", "\n"))
        if token[0] in "0123456789.'":
            return Node("number", token)
        raise MalformedSourceError(f"unexpected {token!r}")

    def _read_template_arguments(self) -> str:
        """Consume and return the template arguments after a name, with any member name; empty if there are none."""
        end = self.find_template_end(self.index)
        if end is None or not self.tokens[end].startswith(("(", "{", "::")):
            return ""
        start, self.index = self.index, end + self.tokens[end].startswith("::")
        return "".join(self.tokens[start + 1 : end - 1]) or "void"

    def _parse_lambda(self) -> Node:
        """Skip a lambda, and return a node that holds the text of its parameters and of its body."""
        self.skip_group()
        start = self.index
        if self.tokens[start] == "(":
            self.skip_group()
        parameters = self.get_text_since(start)[1:-1]
        while self.tokens[self.index] != "{":
            self.read_token()
        offset = self.offsets[self.index]
        self.skip_group()
        return Node("lambda", self.text[offset : self.offsets[self.index]], (), offset, parameters)

    def _parse_suffixes(self, node: Node) -> Node:
        """Parse the member accesses, calls, subscripts and increments that follow `node`."""
        while (token := self.tokens[self.index]) in _SUFFIXES:
            offset = self.offsets[self.index]
            self.index += 1
            if token in (".", "->"):
                self.accept_token("template")
                name, template_arguments = self.read_token(), self._read_template_arguments()
                if self.accept_token("("):
                    node = Node("method", name, (node, *self.parse_list(")")), offset, template_arguments)
                else:
                    node = Node("member", name, (node,))
            elif token == "[":
                node = Node("subscript", "", (node, *self.parse_list("]")))
            elif token == "(":
                node = Node("invocation", "", (node, *self.parse_list(")")), offset)
            else:
                node = Node("assignment", token, (node, UNKNOWN_NODE))
        return node
