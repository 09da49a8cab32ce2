"""Instantiates the invariants of a device API's role, and keeps those that the rehearsal device validates."""

from __future__ import annotations

import copy
import gc
import itertools
import os
import re
import sys
import textwrap
from collections.abc import Mapping
from string import Template
from typing import Any
from unittest import mock

from ...device_apis import get_called_form, get_npu_form, is_device_api, requires_accelerator
from ...introspection import MissingNameError
from ...launcher.devices import REHEARSAL_CARDS_VARIABLE
from ..api_body import ApiBody
from ..draft import DraftResult
from ..executor import SnippetEnvironment
from ..feedback.scoring import score_test_file
from ..formatter import format_test_file
from ..inputs.recipes import Recipes
from ..live_api import LiveApi, find_signatures
from ..mutation import get_rejection_reasons
from . import memory, ordering, placement, precision, properties, randomness, settings
from .roles import HELPERS, LAST_DEVICE_INDEX, Invariant, Role

ROLES = tuple(
    role
    for module in (memory, settings, properties, ordering, randomness, precision, placement)
    for role in module.ROLES
)
"""All roles. An API has the first one whose pattern matches."""
_DEVICE_STATE = ("current_device()", "current_stream()", "get_sync_debug_mode()", "get_per_process_memory_fraction()")
"""The getters of `torch.npu` whose values a test must leave unchanged."""
_NPU_ONLY_NAME = re.compile(r"\.(NPU\w+|(is_)?npu)\b")


def _is_rehearsable(api: LiveApi) -> bool:
    """Return whether `api` is a device API and this process has the rehearsal device."""
    return is_device_api(api.name) and getattr(sys.modules.get("torch_npu"), "REHEARSAL", False)


def resolve_npu_form(api: LiveApi) -> LiveApi | None:
    """Return the NPU form of `api`, or None unless it is a device API and the rehearsal device has that form."""
    if not _is_rehearsable(api):
        return None
    try:
        return LiveApi(get_npu_form(api.name))
    except MissingNameError:
        return None


def select_tested_form(api: LiveApi, code: str) -> LiveApi:
    """Return the form of `api` that the test file `code` calls in this process."""
    return api if get_called_form(api.name, code, "npu") == api.name else resolve_npu_form(api) or api


def _format_device_argument(api: LiveApi) -> str:
    """Return the argument, with a trailing comma, that passes the device type to `api` or else to its class; or ''."""
    functions = [(api.callee, bool(api.owner_class))] if api.code_object and api.is_callable else []
    if api.owner_class and not requires_accelerator(api.name):
        functions.append((api.owner_class, False))
    signatures = (find_signatures(function, api.short_name, is_method)[0] for function, is_method in functions)
    for parameter in itertools.chain.from_iterable(signatures):
        if parameter.name in ("device", "device_type"):
            return f"{parameter.name}=device_type, " if parameter.is_keyword_only else "device_type, "
    return ""


def build_placeholders(api: LiveApi) -> dict[str, str]:
    """Return the built-in placeholders for `api`, an NPU form.

    `api`, `parent` and `name` are its expression and the two parts of it. `constructor` is its class, or itself.
    `family` is the module with its `Stream` and `Event`. `view` is empty. For `device_argument`, see
    `_format_device_argument`.
    """
    expression = re.sub(r"^torch\.npu\b", "device_module", api.expression)
    parent, _, name = expression.rpartition(".")
    return {
        "api": expression,
        "parent": parent,
        "name": name,
        "constructor": parent if api.owner_class and not api.is_constructor else expression,
        "family": expression.partition(".")[0],
        "view": "",
        "device_argument": _format_device_argument(api),
    }


def _expand_template(code: str, values: Mapping[str, str]) -> list[str]:
    """Return the lines of the template `code` with `values`, which may contain placeholders too, substituted."""
    code = Template(Template(textwrap.dedent(code).strip()).substitute(values)).substitute(values)
    return code.replace(", )", ")").splitlines()


def instantiate_role(api: LiveApi) -> tuple[dict[str, Invariant], dict[str, list[str]]]:
    """Return the invariants of the role of the NPU form `api` that mention it, and the lines of each, by test name.

    The lines include `setUp` if the role has one. Both are empty if `api` has no role.
    """
    for role in ROLES:
        if match := re.fullmatch(role.pattern, api.expression.removeprefix("torch.")):
            return _expand_role(role, {**build_placeholders(api), **role.values, **match.groupdict()})
    return {}, {}


def _expand_role(role: Role, values: Mapping[str, str]) -> tuple[dict[str, Invariant], dict[str, list[str]]]:
    """Return the result of `instantiate_role` for `role` and the placeholder `values`."""
    invariants: dict[str, Invariant] = {}
    bodies = {"setUp": ["super().setUp()", *_expand_template(role.setup, values)]} if role.setup else {}
    for invariant in role.invariants:
        lines = _expand_template(invariant.code, values)
        if re.search(rf"\.{values['name']}\b", "\n".join(lines)):
            invariants[f"test_{invariant.name}"], bodies[f"test_{invariant.name}"] = invariant, lines
    if any(_NPU_ONLY_NAME.search(line) for lines in bodies.values() for line in lines):
        bodies = {name: [line.replace("device_module", "torch.npu") for line in bodies[name]] for name in bodies}
    return invariants, bodies


def _validate_invariants(
    api: LiveApi, recipes: Recipes, environment: SnippetEnvironment, code: str, invariants: Mapping[str, Invariant]
) -> dict[str, str]:
    """Return why each rejected test of `code` is rejected. It must pass with one device, and detect faults with two."""
    recipes = copy.copy(recipes)
    recipes.data = {**recipes.data, "switches": {f"torch.npu.{getter}": "" for getter in _DEVICE_STATE}}
    reasons: dict[str, str] = {}
    for device_count in (1, 2):
        faults = {name: invariants[name].faults if device_count > 1 else () for name in invariants.keys() - reasons}
        with mock.patch.dict(os.environ, {REHEARSAL_CARDS_VARIABLE: str(device_count)}):
            reasons |= get_rejection_reasons(api, recipes, environment, code, dict(sorted(faults.items())))
    return reasons


def _describe_case(name: str, invariant: Invariant, lines: list[str]) -> dict[str, Any]:
    """Return the fields of `model.plan.ScriptCase` for the test `name`, whose body `lines` instantiates `invariant`."""
    error = re.search(r"assertRaises\w*\(\(?(\w+)", "\n".join(lines)) if invariant.scenario == "raises" else None
    fields: dict[str, Any] = {"scenario": invariant.scenario, "checks": (invariant.check,), "faults": invariant.faults}
    fields |= {"switches_device": any(LAST_DEVICE_INDEX in line for line in lines)}
    return {"name": name, "subject": error[1] if error else "", "origin": "invariant", **fields}


def generate_device_tests(api: LiveApi, recipes: Recipes, environment: SnippetEnvironment) -> DraftResult | None:
    """Return the test file of the device API `api`, or None for another API or if there is no rehearsal device.

    The result is the `needs_device` obstacle if no invariant other than those about errors is validated.
    """
    if not _is_rehearsable(api):
        return None
    npu_api = resolve_npu_form(api)
    invariants, bodies = instantiate_role(npu_api) if npu_api else ({}, {})
    if not (npu_api and invariants):
        return {"obstacle": "needs_device"}
    environment.helper_sources.update(HELPERS)
    purpose = "The cases check invariants that hold on any accelerator"
    purpose += "." if npu_api.name == api.name else f". On an NPU, the API is {npu_api.name}."
    gc.freeze()  # `gc.collect` in a forked test would otherwise copy every page
    candidate_code = format_test_file(api.name, environment, bodies, purpose)
    dropped = _validate_invariants(npu_api, recipes, environment, candidate_code, invariants)
    cases = [_describe_case(name, invariants[name], bodies[name]) for name in invariants if name not in dropped]
    if all(case["scenario"] == "raises" for case in cases):
        return {"obstacle": "needs_device", "dropped": dropped}
    bodies = {name: lines for name, lines in bodies.items() if name not in dropped}
    code = format_test_file(api.name, environment, bodies, purpose)
    result: DraftResult = {"code": code, "cases": cases, "dropped": dropped, "bodies": bodies, "purpose": purpose}
    if not requires_accelerator(api.name):  # the other APIs have their logic in torch_npu
        result["body_score"] = score_test_file(ApiBody(npu_api), environment, code, [case["name"] for case in cases])
    return result
