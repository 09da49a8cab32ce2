"""Makes a test restore the attributes that it replaces on a class of torch, which all other tests share."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace

from .cases import CandidateCase
from .executor import SnippetEnvironment, SnippetExecutor, run_in_isolation

_CLASS_ARGUMENT = re.compile(r'[(= ](torch(?:\.\w+)*\.[A-Z]\w*), "\w+"')
"""A class that is passed before the name of an attribute."""


def _iter_cleanups(environment: SnippetEnvironment, body: tuple[str, ...], class_names: list[str]) -> Iterator[str]:
    """Run the test `body`, and yield a cleanup for each attribute of `class_names` that it leaves changed."""
    get_class = SnippetExecutor(environment).eval_expression
    old_namespaces = {name: dict(vars(get_class(name))) for name in class_names}
    with contextlib.suppress(Exception), SnippetExecutor(environment) as executor:
        executor.run_lines(body)
    for class_name, old_values in old_namespaces.items():
        for name, value in vars(get_class(class_name)).items():
            if name not in old_values:
                yield f'self.addCleanup(delattr, {class_name}, "{name}")'
            elif value is not old_values[name]:
                yield f'self.addCleanup(setattr, {class_name}, "{name}", {class_name}.{name})'


def restore_patched_classes(environment: SnippetEnvironment, case: CandidateCase) -> CandidateCase:
    """Return `case` with a cleanup for each attribute that it leaves changed on a class that it passes."""
    lines = (line for line in case.body if not re.search(r"mock\.patch|patch_with_mock|addCleanup", line))
    class_names = list(dict.fromkeys(_CLASS_ARGUMENT.findall("\n".join(lines))))
    cleanups = run_in_isolation(_iter_cleanups, environment, case.body, class_names) if class_names else []
    return replace(case, body=(*cleanups, *case.body))
