"""Holds the contents of `generation/recipes.yaml`, and applies its rules to names."""

from __future__ import annotations

import functools
import itertools
import re
from typing import Any

from ...device_apis import is_device_api
from ..literals import TO_DEVICE
from ..live_api import LiveApi


@functools.cache
def _matches_pattern(pattern: str, text: str) -> bool:
    """Return whether the regular expression `pattern` matches a part of `text`."""
    return bool(re.search(pattern, text))


def _expand_tensor_macros(value: Any) -> Any:
    """Return the recipe data `value` with its strings stripped, and each `T(...)` expanded to a device tensor."""
    if isinstance(value, dict):
        return {key: _expand_tensor_macros(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_expand_tensor_macros, value))
    return re.sub(r"\bT\(([^()]*)\)", rf"torch.tensor(\1){TO_DEVICE}", value).strip()


class Recipes:
    """The contents of `recipes.yaml`, as `data`, with the tensor macros expanded.

    Attributes:
        instances: The source of instances that a search has verified, by class. They replace untested ones.
        called_names: The names of the functions that each use case was seen to call, by its lines.
        test_directory: The directory of the upstream tests from which setups are carved, or `""`.
        search_counter: Counts the setup searches, of which a class has one for each member that needs it.
        slow_search_counter: Counts the searches that have reached the slowest strategies.
    """

    def __init__(self, data: dict[str, Any], test_directory: str = "") -> None:
        """Store a copy of the parsed recipes `data`, with its strings stripped and each `T(...)` macro expanded."""
        self.data, self.test_directory = _expand_tensor_macros(data), test_directory
        self.instances: dict[type, list[str]] = {}
        self.called_names: dict[tuple[str, ...], frozenset[str]] = {}
        self.search_counter, self.slow_search_counter = itertools.count(), itertools.count()

    def matches_rule(self, rule: str, text: str) -> bool:
        """Return whether the regular expression `rule` of the `names` section matches a part of `text`."""
        return _matches_pattern(self.data["names"][rule], text)

    def is_safe_for_setup(self, name: str, definition: Any = None) -> bool:
        """Return whether a setup may call the dotted `name`, judging also by where its `definition` is located."""
        names = (name, f"{getattr(definition, '__module__', '')}.{getattr(definition, '__qualname__', '')}")
        return not any(
            self.matches_rule(rule, text) for rule in ("never_call", "needs_device", "no_setup") for text in names
        )

    def is_tested_on_cpu(self, api: LiveApi) -> bool:
        """Return whether `api` is a Python method that matches `needs_device`, and has no invariants on an NPU.

        Its receiver stays on the CPU. A transfer to another accelerator is excluded, since only a mock could run it.
        """
        is_method = api.owner_class and api.code_object and not is_device_api(api.name)
        is_in_device_package = self.matches_rule("needs_device", f"{api.parent_name}.")
        is_excluded = is_in_device_package or self.matches_rule("moves_to_accelerator", api.name)
        return bool(is_method) and self.matches_rule("needs_device", api.name) and not is_excluded

    def list_workloads(self, section: str, module_name: str) -> list[tuple[str, ...]]:
        """Return the lines of each entry of `section` whose pattern matches `module_name`."""
        return [tuple(entry["run"].split("\n")) for entry in self.data[section] if re.search(entry["in"], module_name)]

    def get_class_recipe(self, cls: type) -> dict[str, Any]:
        """Merge the receiver recipes of `cls` and its bases. A subclass overrides keys and prepends `arguments`."""
        merged: dict[str, Any] = {"name": "instance", "arguments": []}
        for base in reversed(cls.__mro__):
            recipe = self.data["receivers"].get(f"{base.__module__}.{base.__qualname__}", {})
            merged = {**merged, **recipe, "arguments": recipe.get("arguments", []) + merged["arguments"]}
        return merged
