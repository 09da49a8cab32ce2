"""Shortens test bodies: removes setup statements without an effect, and rewrites verbose constructs."""

from __future__ import annotations

import ast
import builtins
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping

from ...identifiers import to_snake_case
from ...syntax import get_callee_name
from ..api_body import ApiBody
from ..call_spec import find_assigned_names
from ..cases import CandidateCase
from ..executor import SnippetEnvironment, run_in_isolation
from ..literals import TO_DEVICE
from .tracing import BodyTracer, Lines, split_setup
from .variables import rename_variable

MAX_REMOVAL_COUNT = 24
"""The number of distinct setup statements, and of keyword arguments, whose removal is tried."""
Removal = tuple[str, list[str]]
"""A statement or a keyword argument, and the names of the tests from whose setup it may be removed."""
_OPTION_OWNER = re.compile(r"torch\.(?!nn\.)(\w+\.)*_?[A-Z]\w*|mock\.\w*Mock|types\.SimpleNamespace")
_ESSENTIAL_KEYWORD = re.compile(
    "store|group|generator|env|device|dtype|spec$|timeout|host|port|addr|path|dir|file|dist"
)
"""The keywords whose default is shared state, a connection or a path, or differs between devices."""
_HALF_PRECISION_MODULE = ".to(device_type, torch.float16).eval()"
_REDUNDANT_DICT_PATCH = re.compile(r"(patch_dict\(self, [\w.]+)\)\n(?=(?:.*\n)*\1,)")
"""A patch that only restores a dict, which a later patch with values does too."""
_GUARDED_READ = re.compile(r"(?m)^(self\.assertEqual\([^\n]*\)) if [^\n]* else None,")
_VERBOSE_ASSERTIONS = {
    r"self\.assertIs\(isinstance\((.*)\), True\)": r"self.assertIsInstance(\1)",
    r"self\.assertIs\(isinstance\((.*)\), False\)": r"self.assertNotIsInstance(\1)",
    r"\.assert_called_once_with\(mock\.ANY(, mock\.ANY)*\)": ".assert_called_once()",
    r"(call_count, \d+\))\n\w+\.assert_any_call\(mock\.ANY(, mock\.ANY)*\)": r"\1",
}
"""For the pattern of an assertion, its usual form."""
_REPEATED_ASSERTION = re.compile(r"(?m)^(self\.assert.*)((?:\nself\.assert.*)*)\n\1$")
_FILLED_DICT = re.compile(r"(?m)^([\w.]+) = \{\}((?:\n\1\[[^\[\]\n]*\] = (?!.*\b\1\b).*)+)$")
_DOUBLE_ATTRIBUTE = re.compile(
    r"(?m)^((\w+) = (?:types\.SimpleNamespace|mock\.\w*Mock(?!.*\n\2\.name ))\(.*)\)\n\2\.(\w+) = (?!.*\b\2\b)(.*)$"
)
"""The construction of a test double, and the assignment that follows it. A mock takes `name` as its own name."""


def _count_uses(name: str, text: str) -> int:
    """Return how often the variable `name` occurs in `text`, other than as an attribute, a keyword or a string."""
    return len(re.findall(rf"(?<![\w.\"]){name}\b(?!=)", text))


def _rename_shadowed_variables(body: Lines) -> Lines:
    """Return `body` with the prefix `other_` for each variable that its setup later assigns an unrelated value."""
    body = tuple("\n".join(body).split("\n"))
    for index, line in enumerate(split_setup(body)[0]):
        earlier_source = "\n".join(body[:index])
        for name in set(find_assigned_names(line)) & set(find_assigned_names(earlier_source)):
            if _count_uses(name, line) == 1 and not _count_uses(f"other_{name}", "\n".join(body)):
                body = (*rename_variable(earlier_source, name, f"other_{name}").split("\n"), *body[index:])
    return body


def rewrite_body(body: Lines) -> Lines:
    """Return `body` without repeated patches or assertions, unused variables or needless temporaries.

    A test double gets its attributes as keyword arguments.
    """
    text = _REDUNDANT_DICT_PATCH.sub("", "\n".join(_rename_shadowed_variables(body)))
    text = _REPEATED_ASSERTION.sub(r"\1\2", _GUARDED_READ.sub(r"\1,", text))
    for pattern, replacement in _VERBOSE_ASSERTIONS.items():
        text = re.sub(pattern, replacement, text)
    for statements in _FILLED_DICT.finditer(text):
        entries = (": ".join(entry) for entry in re.findall(r"\[(.*?)\] = (.*)", statements[2]))
        text = text.replace(statements[0], f"{statements[1]} = {{{', '.join(entries)}}}")
    while match := _DOUBLE_ATTRIBUTE.search(text):
        text = text.replace(match[0], f"{match[1]}{'' if match[1].endswith('(') else ', '}{match[3]}={match[4]})")
    assigned_names = re.findall(r"(?m)^(\w+) = ", text)
    for name, value in re.findall(r"(?m)^(\w+) = (.*)$", text):
        use_count, statement = _count_uses(name, text) - 1, rf"(?m)^{name} = {re.escape(value)}$"
        text = text.replace(f"list({name})[", f"{name}[") if value.startswith("[") else text
        if not use_count and re.fullmatch(rf"({'|'.join(find_assigned_names(text))})\..*\)[\w.]*", value):
            text = re.sub(statement, value[: value.rindex(")") + 1].replace("\\", r"\\"), text)
        elif (value in assigned_names and assigned_names.count(name) == 1 == assigned_names.count(value)) or (
            use_count == 1 and value in ("{}", "True", "False") and re.search(rf"[(=, ]{name}[,)]", text)
        ):
            text = re.sub(rf"(?<![\w.\"]){name}\b(?!=)", value, re.sub(rf"{statement}\n", "", text))
    text = text if "caught.exception" in text else re.sub(r"(assertRaises.*) as caught:", r"\1:", text)
    for name, stem in re.findall(r"(?m)^(other_(\w+)) = ", text):
        if not _count_uses(stem, text) and stem.isidentifier() and not hasattr(builtins, stem):
            text = re.sub(rf"(?<![\w.\"]){name}\b(?!=)", stem, text)
    return tuple(text.strip("\n").split("\n"))


def _names_call(name: str, method: str) -> bool:
    """Return whether the test `name` is about an earlier call of `method`."""
    return bool(re.search(rf"after_{method.strip('_')}($|_(when|with|\d))", name)) or (
        "second_call" in name and method.strip("_") in name
    )


def _list_removable_lines(name: str, body: Lines) -> list[str]:
    """Return the assignments and modes in the setup of the test `name`, and its method calls that `name` omits.

    A call that moves an object to the device has no effect on the CPU, but is needed.
    """
    setup = split_setup(body)[0]
    variables = find_assigned_names("\n".join(setup))
    calls = {
        line: match
        for line in setup
        if (match := re.match(r"(\w+)(?:\(.*\))?\.(\w+)\(", line)) and match[1] in variables
    }
    lines = [
        line for line, match in calls.items() if match[2] not in ("to", "start") and not _names_call(name, match[2])
    ]
    lines += (line for line in calls if f"result = list({line})" in body)  # it only creates an iterator
    lines += (line for line in setup if re.match(r"(\w+) = (?!\1\.to\()|enter_context\(self, torch(?!.*patch)", line))
    members = (match for line in setup if (match := re.fullmatch(r"(\w+)[.\[][^ (]* = (?!.*device_type).*", line)))
    lines += (match[0] for match in members if match[1] in variables)
    return [line for line in setup if line in lines]


def _list_removable_keywords(name: str, body: Lines) -> list[str]:
    """Return the keyword arguments with which the setup of the test `name` builds a torch object or a test double.

    Those of a module are kept, and so is a keyword or a class that `name` mentions.
    """
    source = "\n".join(split_setup(body)[0])
    calls = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call))
    return [
        str(ast.get_source_segment(source, keyword))
        for call in calls
        if _OPTION_OWNER.fullmatch(ast.unparse(call.func)) and to_snake_case(get_callee_name(call)) not in name
        for keyword in call.keywords
        if keyword.arg and keyword.arg not in name and not _ESSENTIAL_KEYWORD.search(keyword.arg)
    ]


def _list_alignments(name: str, body: Lines, reference: Lines) -> list[tuple[int, str]]:
    """Return the index of each setup line of the test `name` that `reference` assigns otherwise, with that assignment.

    A variable that `name` mentions is omitted, since its value is the subject of the test. So is one that only one of
    the two puts on the device, because the CPU does not show that difference.
    """
    lines = {variable: line for line in split_setup(reference)[0] for variable in find_assigned_names(line)}
    return [
        (index, lines[variable])
        for index, line in enumerate(split_setup(body)[0])
        for variable in find_assigned_names(line)
        if lines.get(variable, line) != line and f"_{variable}_" not in f"{name}_"
        if ("device_type" in line) == ("device_type" in lines[variable])
    ]


def _remove_from_setup(body: Lines, text: str) -> Lines:
    """Return `body` without `text` in its setup, where it is a statement or a keyword argument."""
    setup, rest = split_setup(body)
    keyword = re.compile(rf", {re.escape(text)}(?=[,)])|(?<=\(){re.escape(text)}(, |(?=\)))")
    return (*(keyword.sub("", line) if re.match(r"\w+=", text) else line for line in setup if line != text), *rest)


def _group_removals(bodies: Mapping[str, Lines], list_removable: Callable[[str, Lines], list[str]]) -> list[Removal]:
    """Return each text of `list_removable` with the tests whose `bodies` are equal up to it, the last lines first.

    Such tests share a helper method, so the text is removed from all of them or from none.
    """
    names_by_prefix: dict[tuple[str, Lines], list[str]] = {}
    for name, body in bodies.items():
        for text in dict.fromkeys(list_removable(name, body)):
            index = next((index for index, line in enumerate(body) if text in line), 0)
            names_by_prefix.setdefault((text, body[: index + 1]), []).append(name)
    keys = sorted(names_by_prefix, key=lambda key: -len(key[1]))
    return [(key[0], names_by_prefix[key]) for key in keys]


def _remove_half_precision(body: Lines) -> Lines:
    """Return `body` with a module in its default dtype and mode, if it has one in float16 and evaluation mode."""
    if not any(_HALF_PRECISION_MODULE in line for line in body):
        return body
    return tuple(line.replace(_HALF_PRECISION_MODULE, TO_DEVICE).replace(", dtype=torch.float16", "") for line in body)


def _iter_reductions(
    api_body: ApiBody, environment: SnippetEnvironment, bodies: dict[str, Lines], path_names: Collection[str]
) -> Iterator[dict[str, Lines]]:
    """Yield `bodies` after each simplification of their setups that leaves every test passing on the same path."""
    tracer = BodyTracer(api_body, environment)

    def keeps_path(name: str, body: Lines) -> bool:
        """Return whether `body` passes on the same path as the test `name`."""
        return tracer.has_same_path(body, bodies[name])

    reference = next(iter(bodies.values()), ())
    if any(_HALF_PRECISION_MODULE in line for line in reference):
        reduced = {name: _remove_half_precision(body) for name, body in bodies.items()}
        if len(set(reduced.values())) == len(reduced) and all(map(keeps_path, reduced, reduced.values())):
            bodies.update(reduced)
            reference = next(iter(bodies.values()))
            yield bodies
    for name, body in list(bodies.items()):
        expects_error = "self.assertRaises" in "".join(body) and (plain_body := _remove_half_precision(body)) != body
        if expects_error and keeps_path(name, plain_body):
            bodies[name] = plain_body
            yield bodies
    for name in path_names:
        for index, line in _list_alignments(name, bodies[name], reference):
            if keeps_path(name, body := (*bodies[name][:index], line, *bodies[name][index + 1 :])):
                bodies[name] = body
                yield bodies
    for list_removable in (_list_removable_keywords, _list_removable_lines):
        trial_counter = itertools.count()
        for text, names in _group_removals(bodies, list_removable):
            reduced = {name: _remove_from_setup(bodies[name], text) for name in names}
            for variable in find_assigned_names(text):  # an assignment is removed from each test that does not use it
                reduced = {name: body for name, body in reduced.items() if not _count_uses(variable, "\n".join(body))}
            if reduced and next(trial_counter) < MAX_REMOVAL_COUNT and all(map(keeps_path, reduced, reduced.values())):
                bodies.update(reduced)
                yield bodies


def simplify_setups(
    api_body: ApiBody, environment: SnippetEnvironment, cases: Mapping[str, CandidateCase]
) -> dict[str, Lines]:
    """Return the bodies of `cases`, by name, without the setup statements and options that none of them needs.

    A case that exists for its path through `api_body` also gets the inputs of the first case wherever they suffice.
    """
    bodies = {name: case.body for name, case in cases.items()}
    path_names = [name for name, case in cases.items() if case.scenario in ("branch", "delegation") or case.is_optional]
    return [bodies, *run_in_isolation(_iter_reductions, api_body, environment, bodies, path_names)][-1]
