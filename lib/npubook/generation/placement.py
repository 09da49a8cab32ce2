"""Placing a generated script in torch_npu's repository: in an existing file for its class or module, or a new one."""

import ast
import itertools
import re
import sys
from collections.abc import Iterator

from npubook.errors import UnreadableFileError
from npubook.model.names import ApiName, is_class_name
from npubook.model.plan import GeneratedScript
from npubook.runtime.identifiers import to_snake_case
from npubook.util import lint
from npubook.util.python_ast import FUNCTION_NODES, PARSE_ERRORS, get_last_line, parse_module
from npubook.workspace.trees import Tree

_TEST_DIRECTORIES = {
    "ao": "quantization",
    "func": "functorch",
    **{name: name for name in ("autograd", "distributed", "distributions", "dynamo", "export", "functorch", "fx")},
    **{name: name for name in ("jit", "nn", "onnx", "optim", "package", "profiler")},
    **{f"distributed.{name}": f"distributed/{name}" for name in ("checkpoint", "elastic", "fsdp", "pipelining")},
}
"""The subdirectory of upstream's `test/` for each package that has one."""
_BASE_TEST_CLASS = "torch.testing._internal.common_utils.TestCase"


def assign_script_path(
    api: str, script: GeneratedScript, branch: Tree | None, upstream: Tree | None, extend: bool = True
) -> GeneratedScript:
    """Return a copy of `script` with its `path` in the torch_npu tree `branch`. A tree that is None counts as empty.

    With `extend`, use the first file named after `api`, its class or its module that `upstream` lacks, that imports no
    module of the repository, and that `extend_test_file` accepts: `file_text` is that file with the tests added, and
    `selection` their class. Otherwise `path` is one under `test/` that `branch` lacks. No file is written.
    """
    for path in _find_related_files(api, branch) if branch and extend else ():
        # A file that upstream has too is a copy, which is overwritten when it is synchronized with upstream.
        if branch and not (upstream and upstream.has_path(path)):
            try:
                existing_text = branch.read_bytes(path).decode()
                text = extend_test_file(existing_text, script.code, api)
            except (UnreadableFileError, UnicodeDecodeError):
                continue
            if text and not _imports_repository_module(existing_text, path, branch):
                text = lint.fix_new_violations(text, existing_text)
                added_class = [node.name for node in ast.parse(text).body if isinstance(node, ast.ClassDef)][-1]
                return script.copy_with(path=path, file_text=text, selection=(added_class,))
    parts = [part.lstrip("_") for part in ApiName(api).parts[1:-1]]
    subdirectory = _TEST_DIRECTORIES.get(".".join(parts[:2])) or _TEST_DIRECTORIES.get("".join(parts[:1]))
    stem = "/".join(filter(None, ["test", subdirectory, script.name.removesuffix(".py")]))
    suffixes = itertools.chain(["", "_api"], (f"_api{number}" for number in itertools.count(2)))
    paths = (f"{stem}{suffix}.py" for suffix in suffixes)
    return script.copy_with(path=next(path for path in paths if not (branch and branch.has_path(path))))


def _imports_repository_module(text: str, path: str, branch: Tree) -> bool:
    """Return whether `text`, the file at `path`, imports a module of `branch`, and therefore cannot run standalone."""
    modules = re.findall(r"(?m)^(?:from|import) (\.|\w+)", text)
    stems = [f"{directory}/{module}" for module in modules for directory in ("test", path.rpartition("/")[0])]
    module_paths = (stem + suffix for stem in stems for suffix in (".py", "/__init__.py"))
    return "." in modules or any(map(branch.has_path, module_paths))


def _find_related_files(api: str, branch: Tree) -> Iterator[str]:
    """Yield the test files in `branch` that are named after `api`, then after its class, then after its module.

    A file must also mention that name and the one before it in `api`. The other words of its path must be generic or
    parts of the API's parent, unless the file lists a member of the API's class on a line of its own, as docstrings do.
    """
    parts = ApiName(api).parts
    # A whole package, such as `torch.distributed`, is too broad to stand for the module of a class.
    has_class_and_module = len(parts) > 4 and is_class_name(parts[-2])
    allowed_words = {"test", "api", "apis", "npu", *to_snake_case("_".join(parts[:-1])).split("_")}
    member_pattern = re.compile(rf"(?m)^[\s*-]*{re.escape('.'.join(parts[:-1]))}\.\w+\s*$")
    paths = sorted(branch.list_paths("test", ".py"), key=len)
    for index in range(len(parts) - 1, 0, -1)[: 3 if has_class_and_module else 2]:
        name_pattern = re.compile(f"(?:^|_){'_?'.join(to_snake_case(parts[index]).split('_'))}(?=_|$)")
        is_owner_class = index == len(parts) - 2 and is_class_name(parts[index])
        for path in paths:
            directory, _, stem = path.removesuffix(".py").rpartition("/")
            other_words, match_count = name_pattern.subn("", to_snake_case(stem))
            has_allowed_words = {*to_snake_case(f"{directory}_{other_words}").split("_")} <= allowed_words
            is_candidate = match_count and (has_allowed_words or is_owner_class)
            if not (is_candidate and _contains_names(branch, path, parts[index], parts[index - 1])):
                continue
            if has_allowed_words or member_pattern.search(branch.read_text(path)):
                yield path


def _contains_names(branch: Tree, path: str, *names: str) -> bool:
    """Return whether the file `path` is readable and contains each of `names` as a whole word."""
    try:
        return all(re.search(rf"\b{name}\b", branch.read_text(path)) for name in names)
    except UnreadableFileError:
        return False


def _get_bindings(statement: ast.stmt) -> dict[str, str]:
    """Return each name that the top-level `statement` binds, with a string that is equal for equivalent bindings."""
    if isinstance(statement, ast.Import):
        return {alias.asname or alias.name: alias.name for alias in statement.names}
    if isinstance(statement, ast.ImportFrom):
        return {alias.asname or alias.name: f"{statement.module}.{alias.name}" for alias in statement.names}
    if isinstance(statement, (*FUNCTION_NODES, ast.ClassDef)):
        return {statement.name: ast.dump(statement)}
    targets = (node for node in ast.walk(statement) if isinstance(node, ast.Name) and type(node.ctx) is ast.Store)
    is_device = re.search(r"^device_type = .*(current_accelerator|'npu')", ast.unparse(statement))
    return dict.fromkeys((node.id for node in targets), "the accelerator" if is_device else ast.dump(statement))


def _get_commented_source(code: str, statement: ast.stmt) -> str:
    """Return the lines of the top-level `statement` of `code`, with the comment lines directly above it."""
    lines = code.split("\n")
    start = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ()))) - 1
    while lines[start - 1].startswith("#"):
        start -= 1
    return "\n".join(lines[start : get_last_line(statement)])


def extend_test_file(existing_text: str, code: str, api: str) -> str | None:
    """Return `existing_text` with the imports, helpers and test class of the script `code` added and nothing removed.

    The module docstring is made to mention `api`, and a test class whose name is taken gets the suffix `Behavior`.
    Return None if the file cannot be parsed, lacks a final `if __name__` block or the import of torch's `TestCase`, has
    a wildcard import, or gives a name of the script another meaning.
    """
    line_ending = "\r\n" if "\r\n" in existing_text else "\n"
    lines, new_statements = existing_text.replace("\r\n", "\n").split("\n"), ast.parse(code).body[1:-1]
    try:
        body = parse_module("\n".join(lines)).body
    except PARSE_ERRORS:
        return None
    bindings = {name: value for statement in body for name, value in _get_bindings(statement).items()}
    has_main_block = bool(body) and ast.unparse(body[-1]).startswith("if __name__")
    if bindings.get("TestCase") != _BASE_TEST_CLASS or "*" in bindings or not has_main_block:
        return None
    imports = [node for node in body if isinstance(node, ast.Import | ast.ImportFrom)]
    imports = [node for node in imports if "__future__" not in ast.unparse(node)]
    insertions: dict[int, list[str]] = {}
    for statement in new_statements:
        text, names = _get_commented_source(code, statement), _get_bindings(statement)
        if statement is new_statements[-1] and (name := next(iter(names))) in bindings:
            text, names = text.replace(name, f"{name}Behavior", 1), {f"{name}Behavior": ""}
        if any(bindings.get(name, value) != value for name, value in names.items()):
            return None
        if names.keys() <= bindings.keys():
            continue
        if isinstance(statement, ast.Import | ast.ImportFrom):
            if isinstance(statement, ast.ImportFrom) and names.keys() & bindings.keys():
                text = f"from {statement.module} import {', '.join(name for name in names if name not in bindings)}"
            is_standard = next(iter(names.values())).partition(".")[0] in sys.stdlib_module_names
            index = imports[0].lineno - 1 if is_standard else get_last_line(imports[-1])
            insertions.setdefault(index, []).append(text)
        else:
            blank_lines = itertools.takewhile(lambda line: not line, code.split("\n")[get_last_line(statement) :])
            insertions.setdefault(body[-1].lineno - 1, []).extend([text, *blank_lines])
    _add_docstring_note(lines, body[0], api, insertions)
    for index in sorted(insertions, reverse=True):
        lines[index:index] = insertions[index]
    return "\n".join(lines).replace("\n", line_ending)


def _add_docstring_note(lines: list[str], first_node: ast.stmt, api: str, insertions: dict[int, list[str]]) -> None:
    """Make the module docstring mention `api`, adding a docstring if `first_node` is not one.

    Either edits `lines` in place or adds to `insertions`, which maps a line index to the lines to insert there.
    """
    if not (isinstance(first_node, ast.Expr) and isinstance(first_node.value, ast.Constant)):
        docstring = f'"""Add validation cases for {api}, among others."""'
        insertions.setdefault(first_node.lineno - 1, [])[:0] = [docstring, ""]
        return
    text, last_index = str(first_node.value.value), get_last_line(first_node) - 1
    if re.search(rf"{re.escape(api)}\b", text):
        return
    numbers = re.findall(r"(?m)^\s*(\d+)\. ", text)
    note = (f"{int(numbers[-1]) + 1}. " if numbers else "") + f"This file also validates {api}."
    if lines[last_index].strip() in ('"""', "'''"):
        insertions.setdefault(last_index, []).append(note)
    elif lines[last_index].endswith(('"""', "'''")):
        lines[last_index] = f"{lines[last_index][:-3]}\n{note}\n{lines[last_index][-3:]}"
