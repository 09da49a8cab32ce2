"""Splits a test file into code units (tests, helpers, tables), and finds by name which units refer to which."""

import ast
import bisect
import re
import string
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cached_property

from npubook.inference.namespaces import Module
from npubook.util import python_ast
from npubook.util.files import compute_digest
from npubook.util.python_ast import FUNCTION_NODES, get_first_line, get_last_line

_PUNCTUATION_TO_SPACE = str.maketrans(dict.fromkeys(string.punctuation.replace("_", ""), " "))


def extract_words(text: str) -> set[str]:
    """Return the identifiers and numbers in `text`; several times faster than a regular expression."""
    return set(text.translate(_PUNCTUATION_TO_SPACE).split())


@dataclass(eq=False)
class CodeUnit:
    """A statement at the top level of a file, or directly inside the top-level class `owner`."""

    node: ast.stmt
    owner: ast.ClassDef | None
    first_line: int
    last_line: int
    digest: str = ""
    """Computed on demand by `FileOutline.get_digest_at`."""

    @cached_property
    def test_name(self) -> str | None:
        """`Class.method` or `function` if the unit is a test, otherwise None."""
        if not (isinstance(self.node, FUNCTION_NODES) and self.node.name.startswith("test")):
            return None
        return f"{self.owner.name}.{self.node.name}" if self.owner else self.node.name

    @cached_property
    def local_names(self) -> set[str]:
        """The variables that the unit assigns, if it is a function, and that therefore hide those of the module."""
        body = self.node.body if isinstance(self.node, FUNCTION_NODES) else []
        statements = list(python_ast.iter_statements(body, include_nested=False))
        targets = (target for statement in statements for target in python_ast.iter_targets(statement))
        global_names = {name for node in statements if isinstance(node, ast.Global) for name in node.names}
        return {target.id for target in targets if isinstance(target, ast.Name)} - global_names

    @property
    def defined_names(self) -> list[str]:
        """The names by which other units refer to this one."""
        if isinstance(self.node, (*FUNCTION_NODES, ast.ClassDef)):
            return [self.node.name]
        return [target.id for target in python_ast.iter_targets(self.node) if isinstance(target, ast.Name)]


def _has_tests(cls: ast.ClassDef) -> bool:
    """Return whether the body of `cls` defines a method whose name starts with `test_`."""
    return any(isinstance(node, FUNCTION_NODES) and node.name.startswith("test_") for node in cls.body)


def _iter_units(body: Sequence[ast.stmt], owner: ast.ClassDef | None) -> Iterator[CodeUnit]:
    """Yield the units of `body`, the statements of the class `owner` or, if that is None, of the file.

    A top-level class, or a nested class with tests in a class without any, yields a unit for its header and one for
    each member. An `if`, `try`, `with` or `match` that contains definitions is split too, and the condition of such
    an `if` is a unit of its own.
    """
    for node in body:
        blocks = python_ast.get_child_blocks(node) if not isinstance(node, ast.For | ast.While) else []
        statements = python_ast.iter_statements([node]) if blocks else ()
        if isinstance(node, ast.ClassDef) and (owner is None or (_has_tests(node) and not _has_tests(owner))):
            yield CodeUnit(node, None, get_first_line(node), get_first_line(node.body[0]) - 1)
            yield from _iter_units(node.body, node)
        elif any(isinstance(statement, (*FUNCTION_NODES, ast.ClassDef)) for statement in statements):
            if isinstance(node, ast.If):
                condition = ast.copy_location(ast.Expr(node.test), node)
                yield CodeUnit(condition, owner, node.lineno, get_last_line(node.test))
            for block in blocks:
                yield from _iter_units(block, owner)
        else:
            yield CodeUnit(node, owner, get_first_line(node), get_last_line(node))


class FileOutline:
    """The code units of one file in line order, with cached text searches. Line numbers start at 1."""

    def __init__(self, module: Module) -> None:
        """Split `module` into units, and identify its test classes: those with tests, and their bases in the file."""
        self.module = module
        self.units = sorted(_iter_units(module.tree.body, None), key=lambda unit: unit.first_line)
        self._unit_start_lines = [unit.first_line for unit in self.units]
        self._test_classes = {unit.owner for unit in self.units if unit.test_name}
        classes = {unit.owner.name: unit.owner for unit in self.units if unit.owner}
        for cls in reversed(classes.values()):  # the mixins and bases of a test class are test classes too
            if cls in self._test_classes:
                self._test_classes.update(classes.get(python_ast.get_last_name(base), cls) for base in cls.bases)
        self._references_by_name: dict[str, list[CodeUnit]] = {}
        self._has_match_cache: dict[re.Pattern[str], bool] = {}
        self._tests_by_pattern: dict[re.Pattern[str], set[CodeUnit]] = {}

    @cached_property
    def _line_offsets(self) -> list[int]:
        """The offset in the text at which each line starts."""
        return [0, *(match.end() for match in re.finditer("\n", self.module.text))]

    def find_matching_lines(self, pattern: re.Pattern[str]) -> list[int]:
        """Return the sorted numbers of the lines on which a match of `pattern` starts."""
        offsets = self._line_offsets
        return sorted({bisect.bisect(offsets, match.start()) for match in pattern.finditer(self.module.text)})

    def find_lines_with_words(self, words: Set[str]) -> list[int]:
        """Return the sorted numbers of the lines that contain any of the identifiers `words`."""
        if len(words) <= 4:
            return sorted({line for word in words for line in self.find_matching_lines(_compile_word_pattern(word))})
        lines = self.module.text.translate(_PUNCTUATION_TO_SPACE).split("\n")
        return [number for number, line in enumerate(lines, 1) if not words.isdisjoint(line.split())]

    def get_unit_at(self, line: int) -> CodeUnit | None:
        """Return the last unit that starts at or before `line`, or None if `line` precedes the first unit."""
        index = bisect.bisect(self._unit_start_lines, line) - 1
        return self.units[index] if index >= 0 else None

    def get_source(self, unit: CodeUnit) -> str:
        """Return the source text of `unit`, including its decorators."""
        return "\n".join(self.module.lines[unit.first_line - 1 : unit.last_line])

    def get_digest_at(self, line: int) -> str:
        """Return a digest of the unit at `line`, with whitespace normalized; empty if there is no unit.

        The digest is cached in the unit's `digest` field.
        """
        unit = self.get_unit_at(line)
        if unit and not unit.digest:
            unit.digest = compute_digest(" ".join(self.get_source(unit).split()))[:8]
        return unit.digest if unit else ""

    def _find_referencing_units(self, name: str) -> list[CodeUnit]:
        """Return the units whose text contains the identifier `name`."""
        if name not in self._references_by_name:
            lines = self.find_matching_lines(_compile_word_pattern(name))
            self._references_by_name[name] = [unit for unit in dict.fromkeys(map(self.get_unit_at, lines)) if unit]
        return self._references_by_name[name]

    def find_callers(self, unit: CodeUnit) -> list[CodeUnit]:
        """Return the other units that mention `unit` by name, except functions with that name or such a local.

        A member of a class that is not a test class is matched by the class name. A test class has no callers,
        and the callers of a `setUp` method are the tests of its class.
        """
        if unit.owner and {"setUp", "setUpClass"}.intersection(unit.defined_names):
            return [other for other in self.units if other.owner is unit.owner and other.test_name]
        if unit.owner and unit.owner not in self._test_classes:
            names = [unit.owner.name]
        elif isinstance(unit.node, ast.ClassDef) and unit.node in self._test_classes:
            return []
        else:
            names = unit.defined_names
        return [
            other
            for name in names
            for other in self._find_referencing_units(name)
            if other is not unit and not (isinstance(other.node, FUNCTION_NODES) and other.node.name == name)
            if unit.owner or name not in other.local_names
        ]

    def find_calling_tests(self, unit: CodeUnit) -> list[CodeUnit]:
        """Return the tests that mention `unit` directly or through other units; a test returns only itself."""
        visited = {unit: None}
        pending = [unit]
        while pending:
            current = pending.pop()
            if not current.test_name:
                new_callers = [caller for caller in self.find_callers(current) if caller not in visited]
                visited |= dict.fromkeys(new_callers)
                pending += new_callers
        return [caller for caller in visited if caller.test_name]

    def find_subclasses(self, cls: ast.ClassDef) -> list[ast.ClassDef]:
        """Return the top-level classes of the file that name `cls` as a direct base."""
        classes = (unit.node for unit in self.units if isinstance(unit.node, ast.ClassDef) and not unit.owner)
        return [node for node in classes if node is not cls and cls.name in map(python_ast.get_last_name, node.bases)]

    def has_match(self, pattern: re.Pattern[str]) -> bool:
        """Return whether `pattern` matches anywhere in the file."""
        if pattern not in self._has_match_cache:
            self._has_match_cache[pattern] = pattern.search(self.module.text) is not None
        return self._has_match_cache[pattern]

    def find_matching_tests(self, pattern: re.Pattern[str]) -> set[CodeUnit]:
        """Return the tests that match `pattern` in their own code or in a unit that they mention.

        Comments and issue links are ignored. After a match in a `setUp*` method, every unit of the file is returned.
        """
        if pattern not in self._tests_by_pattern:
            lines = self.find_matching_lines(pattern)
            code_lines = (line for line in lines if not _is_comment_or_issue_link(self.module.lines[line - 1]))
            tests = self._tests_by_pattern[pattern] = set()
            for unit in filter(None, set(map(self.get_unit_at, code_lines))):
                tests.update(self.find_calling_tests(unit))
                if unit.owner and any(name.startswith("setUp") for name in unit.defined_names):
                    tests.update(self.units)
        return self._tests_by_pattern[pattern]

    @cached_property
    def instantiations(self) -> dict[str, str]:
        """The text of each `instantiate_device_type_tests(Class, ...)` call, by class name."""
        calls = re.finditer(r"instantiate_device_type_tests\(\s*(\w+),[^\n]*(\n\s.*)*", self.module.text)
        return {call[1]: call[0] for call in calls}


def _compile_word_pattern(word: str) -> re.Pattern[str]:
    """Compile a pattern that matches the identifier `word` as a whole word."""
    # The literal comes first, since a pattern that starts with `\b` is searched ten times slower.
    return re.compile(rf"{word}\b(?<!\w{word})")


def _is_comment_or_issue_link(line: str) -> bool:
    """Return whether `line` is a comment or contains the URL of a GitHub issue or pull request."""
    return line.lstrip().startswith("#") or re.search(r"github\.com/\S+/(issues|pull)/\d", line) is not None
