"""A parser for C++ statements. A statement, or the header of one, that it cannot parse becomes an `opaque` node."""

from npubook.forecast.cpp.expressions import ExpressionParser
from npubook.forecast.cpp.lexer import is_identifier
from npubook.forecast.cpp.syntax import EMPTY_BLOCK, UNKNOWN_NODE, MalformedSourceError, Node

LOOP_KEYWORDS = frozenset(("for", "while", "do", "try", "catch"))
"""The keywords of the statements whose body runs any number of times."""


class StatementParser(ExpressionParser):
    """Parses the statements of a text."""

    def parse_statement(self) -> Node:
        """Parse the next statement. Raises `MalformedSourceError` only if its brackets are unbalanced."""
        start = self.index
        try:
            return self.parse_known_statement()
        except MalformedSourceError:
            self.index = start
        self.skip_group()
        while self.tokens[self.index - 1] not in (";", "}") and self.tokens[self.index] != "}":
            self.skip_group()
        return self.build_opaque_node(start)

    def build_opaque_node(self, start: int) -> Node:
        """Return the node of the unparsed tokens from `start` up to the cursor."""
        tokens = self.tokens[start : self.index]
        names = tuple(Node("name", token) for token in tokens if is_identifier(token))
        return Node("opaque", " ".join(tokens), names, self.offsets[start])

    def parse_known_statement(self) -> Node:
        """Parse a statement of a supported kind; raise `MalformedSourceError` for any other."""
        offset, token = self.offsets[self.index], self.tokens[self.index]
        if token in ("{", ";", "if", "switch") or token in LOOP_KEYWORDS:
            self.index += 1
            return self._parse_compound_statement(token)
        if token in ("return", "throw", "break", "continue"):
            self.index += 1
            has_value = self.tokens[self.index] not in (";", ")", ",", "")
            node = Node(token, "", (self.parse_expression(),) if has_value else (), offset)
        else:
            node = self._parse_declarations() or self.parse_expression()
        self._read_semicolon(node)
        return node

    def is_semicolon_optional(self, statement: Node) -> bool:
        """Return whether `statement`, which ends at the cursor, is complete without a semicolon."""
        return False

    def _read_semicolon(self, statement: Node) -> None:
        """Consume the semicolon after `statement`."""
        if not self.accept_token(";") and not self.is_semicolon_optional(statement):
            raise MalformedSourceError("the statement has no semicolon")

    def _parse_compound_statement(self, token: str) -> Node:
        """Parse what follows `token`, the first token of a block, an empty statement or a control structure."""
        if token == "{":
            statements = []
            while not self.accept_token("}"):
                statements.append(self.parse_statement())
            return Node("block", "", tuple(statements))
        if token == "if":
            return self._parse_if()
        if token == "switch":
            return self._parse_switch()
        return EMPTY_BLOCK if token == ";" else self._parse_loop(token)

    def _skip_header(self, start: int) -> Node:
        """Move the cursor after the parenthesized header at `start`, and return its `opaque` node."""
        self.index = self.find_group_end(start)
        return self.build_opaque_node(start)

    def _parse_condition(self) -> tuple[Node, str]:
        """Parse a parenthesized expression, which may be `opaque`, and return it with its text."""
        start = self.index
        try:
            self.expect_token("(")
            node, text = self.parse_expression(), self.get_text_since(start + 1)
            self.expect_token(")")
        except MalformedSourceError:
            return self._skip_header(start), self.get_text_since(start)
        return node, text

    def _parse_if(self) -> Node:
        """Parse what follows `if`."""
        self.accept_token("constexpr")
        condition, text = self._parse_condition()
        first = self.parse_statement()
        second = self.parse_statement() if self.accept_token("else") else EMPTY_BLOCK
        return Node("if", text, (condition, first, second))

    def _parse_loop(self, keyword: str) -> Node:
        """Parse what follows `keyword`. A range-based loop has the keyword `range`, and its range as the condition."""
        start = self.index
        initialization, condition, increment = EMPTY_BLOCK, UNKNOWN_NODE, EMPTY_BLOCK
        if keyword == "for":
            try:
                keyword, initialization, condition, increment = self._parse_for_header()
            except MalformedSourceError:
                condition = self._skip_header(start)
        elif keyword in ("while", "catch"):
            condition, _ = self._parse_condition()
        body = self.parse_statement()
        if keyword == "do":
            self.expect_token("while")
            condition, _ = self._parse_condition()
            self.accept_token(";")
        return Node("loop", keyword, (initialization, condition, body, increment))

    def _parse_for_header(self) -> tuple[str, Node, Node, Node]:
        """Parse the header after `for` into the keyword, the initialization, the condition and the increment."""
        self.expect_token("(")
        index = self._find_declarator()
        if index is not None and self.tokens[index + 1] == ":":
            variable = Node("declaration", self.tokens[index], type_name=" ".join(self.tokens[self.index : index]))
            self.index = index + 2
            sequence = self.parse_expression()
            self.expect_token(")")
            return "range", variable, sequence, EMPTY_BLOCK
        initialization, condition = self.parse_known_statement(), self.parse_expression()
        self.expect_token(";")
        return "for", initialization, condition, Node("block", "", self.parse_list(")"))

    def _parse_switch(self) -> Node:
        """Parse what follows `switch`."""
        subject, text = self._parse_condition()
        self.expect_token("{")
        children = [subject]
        while not self.accept_token("}"):
            if self.tokens[self.index] in ("case", "default"):
                keyword, start = self.read_token(), self.index
                values = (self.parse_expression(),) if keyword == "case" else ()
                children.append(Node(keyword, self.get_text_since(start), values))
                self.expect_token(":")
            else:
                children.append(self.parse_statement())
        return Node("switch", text, tuple(children))

    def _find_declarator(self) -> int | None:
        """Return the index of the name or structured binding that the next tokens declare; None if they do not."""
        index, name_count = self.index, 0
        while True:
            token = self.tokens[index]
            if is_identifier(token):
                name_count += 1
            elif token == "<" and name_count and (end := self.find_template_end(index)):
                index = end - 1
            elif token == "[" and self.tokens[index - 1] in ("auto", "&", "&&") and name_count:
                return index
            elif not (name_count and token in ("*", "&", "&&")):
                return index - 1 if name_count > 1 and self.tokens[index - 1].isidentifier() else None
            index += 1

    def _parse_declarations(self) -> Node | None:
        """Parse the declaration of variables up to its semicolon; None, without consuming, for another statement."""
        index = self._find_declarator()
        if index is None:
            return None
        type_name, self.index = " ".join(self.tokens[self.index : index]), index
        if self.accept_token("["):
            target = Node("call", "std::tie", self.parse_list("]"))
            self.expect_token("=")
            return Node("assignment", "=", (target, self.parse_expression()))
        declarations = [self._parse_declarator(type_name)]
        while self.accept_token(","):
            self.accept_token("*")
            declarations.append(self._parse_declarator(type_name))
        return Node("declarations", "", tuple(declarations))

    def _parse_declarator(self, type_name: str) -> Node:
        """Parse the name and initializer of one variable of type `type_name`."""
        name = self.read_token()
        while self.tokens[self.index] == "[":
            self.skip_group()
            type_name += "[]"
        value = Node("uninitialized")
        if self.accept_token("=") or self.tokens[self.index] == "{":
            value = self.parse_expression()
        elif self.accept_token("("):
            value = Node("call", "constructor", self.parse_list(")"), type_name=type_name)
        return Node("declaration", name, (value,), type_name=type_name)
