"""Formats test bodies as a test file that follows the conventions of torch_npu. The caller wraps its lines."""

from __future__ import annotations

import ast
import datetime
import inspect
import re
import sys
import textwrap
from collections.abc import Mapping, Sequence

from ..identifiers import split_identifier
from ..introspection import TORCH_IMPORTED_MODULES
from .draft import DraftResult
from .executor import STDLIB_MODULES, THIRD_PARTY_MODULES, TORCH_DOTTED_NAME, SnippetEnvironment, import_module_prefix
from .import_order import format_imports

MAX_LINE_LENGTH = 120
_FULLY_QUALIFIED_MODULES = ("torch.nn.functional", "torch.nn.init")
_STRING_LITERAL = re.compile(r"""("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')""")
_DEVICE_ASSIGNMENT = (
    'device_type = torch.accelerator.current_accelerator().type if torch.accelerator.is_available() else "cpu"'
)
_FILE_TEMPLATE = '''\
# Copyright (c) {year} Huawei Technologies Co., Ltd
# All rights reserved.
#
# Licensed under the BSD 3-Clause License (the "License");
# you may not use this file except in compliance with the License.
# You may obtain a copy of the License at
#
# https://opensource.org/licenses/BSD-3-Clause
#
# Unless required by applicable law or agreed to in writing, software
# distributed under the License is distributed on an "AS IS" BASIS,
# WITHOUT WARRANTIES OR CONDITIONS OF ANY KIND, either express or implied.
# See the License for the specific language governing permissions and
# limitations under the License.

"""
Add validation cases for {api}:
{points}
"""

{header}


class {name}(TestCase):
{tests}


if __name__ == "__main__":
    run_tests()
'''


def format_draft(
    api_name: str,
    environment: SnippetEnvironment,
    draft: DraftResult,
    authored_tests: Sequence[str] = (),
    authored_preamble: str = "",
    authored_imports: Sequence[str] = (),
) -> str:
    """Return the source of the test file that has the parts of `draft`, and the author's as for `format_test_file`."""
    preamble = "\n\n\n".join(filter(None, [draft.get("preamble"), authored_preamble]))
    imports = [*draft.get("imports", ()), *authored_imports]
    return format_test_file(api_name, environment, draft["bodies"], draft["purpose"], authored_tests, preamble, imports)


def format_test_file(
    api_name: str,
    environment: SnippetEnvironment,
    bodies: Mapping[str, Sequence[str]],
    purpose: str,
    authored_tests: Sequence[str] = (),
    authored_preamble: str = "",
    authored_imports: Sequence[str] = (),
) -> str:
    """Return the source of the test file of `api_name`, with the imports and the recipes' helpers that it needs.

    Args:
        bodies: The lines of each generated test, by method name, and of each helper method, by its signature.
        purpose: The sentence of the module docstring that says what the tests check.
        authored_tests: The source of the author's test functions, which is only indented.
        authored_preamble: The author's other top-level code, which is included unchanged.
        authored_imports: The author's import statements, which are merged with the file's.
    """
    signatures = (name if "(" in name else f"{name}(self)" for name in bodies)
    methods = "\n\n".join("\n    ".join([f"def {name}:", *body]) for name, body in zip(signatures, bodies.values()))
    helpers = [code for name, code in environment.helper_sources.items() if re.search(rf"(?<![\w.]){name}\b", methods)]
    imports, (methods, *helpers) = _extract_imports([methods, *helpers])
    methods = "\n".join(f"    {line}" if line.strip() else "" for line in methods.split("\n"))
    modules = set(map(import_module_prefix, TORCH_DOTTED_NAME.findall("\n".join([authored_preamble, *authored_tests]))))
    imports |= {f"import {module}" for module in modules - TORCH_IMPORTED_MODULES}
    methods = "\n\n".join(filter(None, [methods, *map(_indent_function, authored_tests)]))
    helpers.append(authored_preamble)
    header = _format_header("\n".join([methods, *helpers]), {*imports, *authored_imports})
    points = (f"1. {purpose}", f"2. This file validates {api_name} (extendable).")
    name_words = split_identifier("_".join(api_name.split(".")[1:][-2:]))
    return _FILE_TEMPLATE.format(
        year=datetime.date.today().year,
        api=api_name,
        points="\n".join(textwrap.fill(point, MAX_LINE_LENGTH, subsequent_indent="   ") for point in points),
        header="\n\n\n".join(filter(None, [header, *helpers])),
        name="Test" + "".join(word[0].upper() + word[1:] for word in name_words),
        tests=methods,
    )


def _format_header(code: str, extra_imports: set[str]) -> str:
    """Return the import statements that `code` needs, with `extra_imports`, and any assignment of `device_type`."""
    code = _STRING_LITERAL.sub("", code)
    modules = [name for name in (*STDLIB_MODULES, *THIRD_PARTY_MODULES) if re.search(rf"(?<![\w.]){name}\.", code)]
    device_lines = [_DEVICE_ASSIGNMENT] if re.search(r"\bdevice_type\b(?!=)", code) else []
    imports = {f"import {name}" for name in modules} | extra_imports
    imports.update(["from unittest import mock"] if "mock." in code else [])
    imports.add("from torch.testing._internal.common_utils import TestCase, run_tests")
    imports.update(["import torch"] if device_lines or re.search(r"(?<![\w.])torch\b", code) else [])
    return "\n\n".join([format_imports(imports), *device_lines])


def _indent_function(source: str) -> str:
    """Indent `source` by one level, except for the continuation lines of its string literals."""
    literals = (node for node in ast.walk(ast.parse(source)) if isinstance(node, (ast.Constant, ast.JoinedStr)))
    string_indices = {index for node in literals for index in range(node.lineno, node.end_lineno or 0)}
    lines = enumerate(source.split("\n"))
    return "\n".join(line if index in string_indices or not line else f"    {line}" for index, line in lines)


def _extract_imports(sources: list[str]) -> tuple[set[str], list[str]]:
    """Return the torch imports that `sources` need, and `sources` with deeply nested names shortened to use them."""
    identifiers = re.findall(r"(?<![\w.])\w+", _STRING_LITERAL.sub("", "\n".join(sources)))
    used_names = {*identifiers, "TestCase", "run_tests"}
    modules_by_name: dict[str, str] = {}
    imports = set()

    def shorten_name(match: re.Match[str]) -> str:
        """Return the matched dotted name, shortened if its module is nested at least two levels below `torch`.

        A shortened name is recorded in `modules_by_name`. Names that would conflict, and those under `torch._C` or in
        `_FULLY_QUALIFIED_MODULES`, are unchanged, and any import that they need is added to `imports`.
        """
        module = import_module_prefix(match[0])
        member_name = match[0][len(module) + 1 :].partition(".")[0]
        member = getattr(sys.modules[module], member_name, None)
        if module.count(".") > 1 and not module.startswith("torch._C") and module not in _FULLY_QUALIFIED_MODULES:
            # A variable can be rebound, so it must be read through its module.
            is_definition = isinstance(member, type) or (inspect.isroutine(member) and not inspect.ismethod(member))
            parent, _, name = (f"{module}.{member_name}" if is_definition else module).rpartition(".")
            is_available = name not in used_names and not name.lower().startswith("test")
            if is_available and modules_by_name.setdefault(name, parent) == parent:
                return match[0][len(parent) + 1 :]
        if module not in TORCH_IMPORTED_MODULES:
            imports.add(f"import {module}")
        return match[0]

    def shorten_names(source: str) -> str:
        """Return `source` with `shorten_name` applied to each dotted torch name outside string literals."""
        parts = _STRING_LITERAL.split(source)  # the string literals are at the odd indices
        parts[::2] = [TORCH_DOTTED_NAME.sub(shorten_name, part) for part in parts[::2]]
        return "".join(parts)

    sources = list(map(shorten_names, sources))
    for module in set(modules_by_name.values()):
        names = sorted(name for name in modules_by_name if modules_by_name[name] == module)
        imports.add(f"from {module} import {', '.join(names)}")
    return imports, sources
