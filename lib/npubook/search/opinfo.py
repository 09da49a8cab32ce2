"""Finds the generic tests that call an API through an OpInfo, ModuleInfo or OptimizerInfo entry, without naming it."""

import ast
import contextlib
import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from npubook.errors import UnreadableFileError
from npubook.inference.models.torch_api import TENSOR_CLASS
from npubook.inference.test_suite import TestSuite
from npubook.model.community_test import CommunityTest, UsageRole
from npubook.model.names import TestId, is_dunder
from npubook.search.table_dtypes import has_allowed_dtype
from npubook.search.table_entries import TableEntry, index_entries
from npubook.search.table_filters import has_attribute, is_entry_selected, may_skip_entry
from npubook.search.test_outline import CodeUnit, FileOutline
from npubook.search.test_properties import StaticTestProperties, get_test_properties
from npubook.source.target import ApiTarget
from npubook.util.python_ast import FUNCTION_NODES, FunctionNode, get_dotted_name, get_last_name, get_root_name

_Variant = Literal["op", "method_variant", "inplace_variant", "alias", "module_cls", "optim_cls"]
"""The attribute of an entry through which a test reaches the API."""

_TEST_PATHS_BY_CLASS = {
    "UnaryUfuncInfo": "test/test_unary_ufuncs.py",
    "BinaryUfuncInfo": "test/test_binary_ufuncs.py",
    "ReductionOpInfo": "test/test_reductions.py",
    "SpectralFuncInfo": "test/test_spectral_ops.py",
    "ForeachFuncInfo": "test/test_foreach.py",
    "OpInfo": "test/test_ops.py",
    "ModuleInfo": "test/test_modules.py",
    "OptimizerInfo": "test/test_optim.py",
}
"""The file of the eager-mode generic tests for the instances of each entry class."""
_CALL_PATTERNS: dict[_Variant, str] = {
    "op": r"\bop\(|\bop\.(op\b|get_op\()|\(\s*op, op\.ref\b",
    "method_variant": r"\bop\.(method_variant|get_method)\b",
    "inplace_variant": r"\bop\.(inplace_variant|get_inplace)\b",
    "alias": r"\bin op\.aliases\b",
    "module_cls": r"(?s)\bmodule_cls\(.*\bforward_input\b",
    "optim_cls": r"\boptim_cls\(",
}
"""For each variant, a pattern for code that calls it."""
_TABLE_DECORATOR = re.compile(r"(\w*_)?ops|modules|optims")


@dataclass(frozen=True)
class _GenericTest:
    """A test that a decorator instantiates for each entry of a table."""

    test_id: TestId
    properties: StaticTestProperties
    node: FunctionNode
    decorator: ast.Call
    """The table decorator, whose first argument is the table."""
    variables: Mapping[str, ast.expr]
    """The expressions that the test's file assigns to module and class variables, by name."""
    source: str
    """The code of the test and of the methods that it calls, without decorators or comments."""
    has_trailing_parameters: bool
    """The names of its variants have `@parametrize` values after the entry's name."""

    def is_run_for(self, entry: TableEntry) -> bool:
        """Return whether the test is known to have a variant for `entry` that is not skipped."""
        class_name, _, method_name = self.test_id.qualified_name.rpartition(".")
        return (
            not entry.is_test_disabled(class_name, method_name)
            and is_entry_selected(self.decorator.args[0], entry, self.variables)
            and has_allowed_dtype(self.decorator, entry)
            and not may_skip_entry(self.node, entry)
        )


def find_opinfo_entries(test_suite: TestSuite, target: ApiTarget) -> list[TableEntry]:
    """Return the OpInfo, ModuleInfo and OptimizerInfo entries whose name or alias is that of `target`.

    A Tensor member or a `_foreach_` function matches with or without a trailing `_`. A member of any other class
    matches the entries of that class if their generic tests call it.
    """
    owner = target.owner
    if (owner and TENSOR_CLASS in owner.mro_names) or target.api.startswith("torch._foreach_"):
        names = {target.name, target.name.removesuffix("_")}
    else:
        api = target.api_name.parent if owner else target.api_name
        names = {api, api.removeprefix("torch.")} | ({api.short_name} if ".optim." in api else set())
    entries = [entry for name in sorted(names) for entry in index_entries(test_suite.program).get(name, ())]
    if owner and not is_dunder(target.name):
        return [item for item in entries if item.kind == "operator" or any(_iter_entry_tests(test_suite, target, item))]
    return entries


def find_opinfo_tests(test_suite: TestSuite, target: ApiTarget, entries: list[TableEntry]) -> list[CommunityTest]:
    """Return the generic tests that call `target` through one of `entries` and that the entry does not disable.

    A test is listed once, with the first entry for which it is dedicated, or else the first for which it runs.
    """
    tests: dict[str, CommunityTest] = {}
    for entry in sorted(entries, key=lambda entry: "variant_test_name" in entry.keywords):
        for test in _iter_entry_tests(test_suite, target, entry):
            if test.id not in tests or test.dedicated > tests[test.id].dedicated:
                tests[test.id] = test
    return list(tests.values())


def _iter_entry_tests(test_suite: TestSuite, target: ApiTarget, entry: TableEntry) -> Iterator[CommunityTest]:
    """Yield the generic tests that run for `entry`, call `target` through it and contain an assertion."""
    variants = _find_variants(target, entry)
    paths = [_TEST_PATHS_BY_CLASS.get(cls.name, "") for cls in entry.classes] if variants else []
    for test in (test for path in paths for test in _find_generic_tests(test_suite, path)):
        variant = next((variant for variant in variants if re.search(_CALL_PATTERNS[variant], test.source)), None)
        if not variant or (test.has_trailing_parameters and entry.class_name != "ForeachFuncInfo"):
            continue
        if test.is_run_for(entry) and (role := _classify_role(test.source, target, entry, variant)):
            fields = {"roles": (role,), "dedicated": role == "asserted", "opinfo": entry.variant_name}
            yield test.properties.build_test(
                test.test_id, focus="table" if role == "asserted" else "incidental", **fields
            )


def _find_variants(target: ApiTarget, entry: TableEntry) -> list[_Variant]:
    """Return the attributes of `entry` that call `target`.

    An OpInfo looks up its function, method and in-place method by its name, unless the entry passes them.
    """
    if entry.kind == "optimizer":
        return ["optim_cls"]
    if entry.kind == "module":
        return ["module_cls"] if not target.owner or target.name == "forward" else []
    if entry.class_name == "ForeachFuncInfo":
        return ["method_variant" if target.name == entry.name else "inplace_variant"]
    if target.owner and target.owner.name != TENSOR_CLASS:
        return []
    name = target.api.removeprefix("torch.").removeprefix("Tensor.")
    default_variant: _Variant = "method_variant" if target.owner else "op"
    if target.owner and re.search("[^_]_$", name):
        name, default_variant = name.removesuffix("_"), "inplace_variant"
    if name in entry.aliases:
        return ["alias"]
    passed: list[_Variant] = ["op", "method_variant", "inplace_variant"]
    variants = [variant for variant in passed if _refers_to_api(entry.keywords.get(variant), target)]
    return variants + [default_variant] * (name == entry.name and default_variant not in entry.keywords)


def _refers_to_api(expression: ast.expr | None, target: ApiTarget) -> bool:
    """Return whether `expression` names `target` in full or, for a Tensor member, uses it on a lambda's parameter."""
    nodes = list(ast.walk(expression)) if expression else []
    parameters = {node.arg for node in nodes if isinstance(node, ast.arg) and target.owner}
    attributes = (node for node in nodes if isinstance(node, ast.Attribute) and node.attr == target.name)
    return any(get_dotted_name(node) == target.api or get_root_name(node) in parameters for node in attributes)


def _classify_role(source: str, target: ApiTarget, entry: TableEntry, variant: _Variant) -> UsageRole | None:
    """Return what the test with the code `source` does with `target`; None if it does not use it or asserts nothing.

    The role is `asserted` only if the expected value does not come from `target` itself.
    """
    if re.search(r"\.\w*error_inputs(_func)?\(", source):
        return "raises" if not target.owner or entry.kind != "optimizer" or target.name == "step" else None
    if entry.kind == "optimizer":
        return _classify_optimizer_role(source, target.name if target.owner else "step")
    if _has_independent_reference(source, entry, variant):
        return "asserted"
    return "scaffolding" if "self.assertEqual" in source else None


def _has_independent_reference(source: str, entry: TableEntry, variant: _Variant) -> bool:
    """Return whether the test with the code `source` compares `variant` of `entry` with another implementation."""
    if entry.kind == "module":
        return "reference_fn" in source and "reference_fn=" in entry.get_function_source("module_inputs_func")
    if entry.class_name == "ForeachFuncInfo":  # its reference is the operator that takes a single tensor
        return "op.ref" in source and bool(re.search(r"assertEqual\((expected, actual|actual, expected)", source))
    # An in-place method is compared only with the out-of-place operator on the same device, which may share its defect.
    return variant == "op" and has_attribute(entry, "ref") and bool(re.search(r"\bop\.ref[(,]", source))


def _classify_optimizer_role(source: str, member: str) -> UsageRole | None:
    """Return the role of an optimizer's `member` in the test with the code `source`; None if the test does not use it.

    `step` is asserted by a test that bounds the loss, since the others compare two runs of the same optimizer. Any
    other member is asserted if it occurs in an assertion, directly or through a variable.
    """
    usage = rf"\bopt\w*\.{member}\b"
    if not re.search(usage, source):
        return None
    if member == "step":
        is_asserted = "backward(" in source and re.search(r"\bassertLess", source)
    else:
        variables = [rf"\b{name}\b" for name in re.findall(rf"(\w+) = .*{usage}", source)]
        is_asserted = re.search(rf"\bassert.*({'|'.join([usage, *variables])})", source)
    return "asserted" if is_asserted else "scaffolding"


@functools.lru_cache(maxsize=32)
def _find_generic_tests(test_suite: TestSuite, path: str) -> list[_GenericTest]:
    """Return the table-driven tests in `path`; none if the file is missing or unreadable. The result is cached."""
    if path in test_suite.test_paths:
        with contextlib.suppress(UnreadableFileError):
            return list(_iter_generic_tests(FileOutline(test_suite.get_test_module(path, use_cache=False))))
    return []


def _iter_generic_tests(outline: FileOutline) -> Iterator[_GenericTest]:
    """Yield the tests of `outline` that have a table decorator."""
    assignments = [(unit, unit.node.value) for unit in outline.units if isinstance(unit.node, ast.Assign)]
    variables = {name: value for unit, value in assignments for name in unit.defined_names}
    methods = {(unit.owner, unit.node.name): unit for unit in outline.units if isinstance(unit.node, FUNCTION_NODES)}
    for unit in outline.units:
        calls = [node for node in getattr(unit.node, "decorator_list", ()) if isinstance(node, ast.Call) and node.args]
        names = list(map(get_last_name, calls))
        index = next((index for index, name in enumerate(names) if _TABLE_DECORATOR.fullmatch(name)), None)
        if unit.test_name and index is not None and isinstance(unit.node, FUNCTION_NODES):
            yield _GenericTest(
                TestId.from_parts(outline.module.path, unit.test_name),
                get_test_properties(outline, unit)._replace(iterates_opinfo=False),
                unit.node,
                calls[index],
                variables,
                _get_reachable_source(outline, unit, methods),
                "parametrize" in names[index:],
            )


def _get_reachable_source(
    outline: FileOutline, test: CodeUnit, methods: Mapping[tuple[ast.ClassDef | None, str], CodeUnit]
) -> str:
    """Return the code of `test` and of the `methods` that it calls on `self`, without decorators or comment lines."""
    units, sources = [test], []
    for unit in units:
        lines = outline.module.lines[unit.node.lineno - 1 : unit.last_line]
        sources.append("\n".join(line for line in lines if not line.lstrip().startswith("#")))
        callees = (methods.get((test.owner, name)) for name in re.findall(r"\bself\.(\w+)\(", sources[-1]))
        units += [callee for callee in dict.fromkeys(callees) if callee and callee not in units]
    return "\n".join(sources)
