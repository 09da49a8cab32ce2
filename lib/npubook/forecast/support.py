"""The join of op-plugin's implementations with CANN's checks, for one version."""

import contextlib
import pickle
from collections import defaultdict
from functools import cached_property

from npubook.errors import UnreadableFileError
from npubook.forecast.cann import CannFacts, read_cann_functions
from npubook.forecast.linking import Linker
from npubook.forecast.op_plugin import Implementation, OpPluginFacts, read_op_plugin
from npubook.forecast.op_plugin.reader import read_registry
from npubook.forecast.op_plugin.registry import REGISTRY_PATH
from npubook.forecast.summary import list_calls, list_cpu_paths
from npubook.forecast.verdicts import forecast_dtypes
from npubook.model.forecast import Citation, OverloadSupport, SourceProblem
from npubook.model.names import Release
from npubook.runtime.operator_rules import Step
from npubook.storage.cache import keys
from npubook.storage.cache.store import get_or_compute
from npubook.workspace.forecast_sources import OP_PLUGIN_NAME
from npubook.workspace.trees import GitTree
from npubook.workspace.versions import Version


def _identify_revision(tree: GitTree) -> str:
    """Return the commit of `tree`, and for a partial clone the number of its fetches, which may add missing files."""
    fetch_count = len([*tree.root.glob(".git/objects/pack/*.promisor"), *tree.root.glob("objects/pack/*.promisor")])
    return f"{tree.commit}+{fetch_count}"


class OperatorSupport:
    """The support of each aten overload that op-plugin registers for one version. The sources are read on first use."""

    def __init__(self, version: Version) -> None:
        """Create the support of `version`, which is empty if its workspace has no `op_plugin:`."""
        self._version = version
        self._series = Release.from_version(version.name).series
        self._pickled_operators: dict[str, dict[str, bytes]] = {}
        self._overloads: dict[tuple[str, str], tuple[OverloadSupport, ...]] = {}

    @property
    def _op_plugin_key(self) -> keys.OpPluginKey:
        """The cache key of op-plugin's facts."""
        tree = self._version.forecast_sources.op_plugin
        return keys.OpPluginKey(_identify_revision(tree) if tree else "", str(self._series))

    @property
    def _cann_key(self) -> keys.CannKey:
        """The cache key of CANN's facts."""
        return keys.CannKey(tuple(map(_identify_revision, self._version.forecast_sources.cann)))

    def get_cache_key(self, family: str) -> keys.OperatorSupportKey:
        """Return the key that holds every input of the support on `family`."""
        return keys.OperatorSupportKey(self._op_plugin_key, self._cann_key, family)

    @cached_property
    def op_plugin_facts(self) -> OpPluginFacts:
        """The implementations in op-plugin."""
        tree = self._version.forecast_sources.op_plugin
        if tree is None:
            return OpPluginFacts((), (), is_complete=False)
        return get_or_compute(self._op_plugin_key, lambda: read_op_plugin(tree, self._series))

    @cached_property
    def cann_facts(self) -> CannFacts:
        """The aclnn functions in CANN."""
        return get_or_compute(self._cann_key, lambda: read_cann_functions(self._version.forecast_sources.cann))

    @cached_property
    def problems(self) -> tuple[SourceProblem, ...]:
        """The files that could not be read."""
        key = keys.SourceProblemsKey(self._op_plugin_key, self._cann_key)
        return get_or_compute(key, lambda: self.op_plugin_facts.problems + self.cann_facts.problems)

    @cached_property
    def registered_overloads(self) -> frozenset[str]:
        """The dense overloads that op-plugin registers, such as `add.Tensor`. It reads neither C++ nor CANN."""
        key = keys.RegisteredOverloadsKey(self._op_plugin_key.revision, self._op_plugin_key.series)
        return get_or_compute(key, self._read_registered_overloads)

    def _read_registered_overloads(self) -> frozenset[str]:
        """Return the dense overloads in op-plugin's registry; none if it is unreadable, which `problems` reports."""
        if tree := self._version.forecast_sources.op_plugin:
            with contextlib.suppress(UnreadableFileError):
                registry = read_registry(tree, self._series)
                names = [item.overload for item in registry.registrations if item.namespaces != ("sparse",)]
                return frozenset(filter(None, [*names, *registry.malformed_entries.values()]))
        return frozenset()

    def link_implementations(self, family: str) -> list[tuple[Implementation, list[Step]]]:
        """Return each implementation with its steps on `family`, CANN's checks included."""
        linker = Linker(self.cann_facts.functions.get(family, {}))
        return [(item, linker.link_steps(item.steps[family])) for item in self.op_plugin_facts.implementations]

    def find_overloads(self, operator: str, family: str) -> tuple[OverloadSupport, ...]:
        """Return the registered overloads of `operator`, such as `add` or `add_`, on `family`, in every layout."""
        if family not in self._pickled_operators:
            pickled = get_or_compute(self.get_cache_key(family), lambda: self._pickle_operators(family))
            self._pickled_operators[family] = pickled
        if (operator, family) not in self._overloads:
            payload = self._pickled_operators[family].get(operator)
            self._overloads[operator, family] = tuple(
                support.copy_with(dtypes=forecast_dtypes(steps, parameters, support.layout))
                for support, parameters, steps in (pickle.loads(payload) if payload else ())
            )
        return self._overloads[operator, family]

    def _pickle_operators(self, family: str) -> dict[str, bytes]:
        """Return the support, parameters and steps of the overloads on `family`, by operator.

        Each operator is pickled separately, so that a lookup loads only those that it needs.
        """
        operators = defaultdict(list)
        for implementation, steps in self.link_implementations(family):
            entry = self._summarize_implementation(implementation, family), implementation.parameters, steps
            operators[implementation.overload.partition(".")[0]].append(entry)
        return {operator: pickle.dumps(entries) for operator, entries in operators.items()}

    def _summarize_implementation(self, implementation: Implementation, family: str) -> OverloadSupport:
        """Return the support of `implementation` on `family`, without the verdicts."""
        return OverloadSupport(
            overload=implementation.overload,
            family=family,
            layout=implementation.layout,
            citation=Citation(repository=OP_PLUGIN_NAME, file=REGISTRY_PATH, line=implementation.line),
            calls=list_calls(implementation.steps[family], self.cann_facts.functions.get(family, {})),
            cpu_paths=list_cpu_paths(implementation.steps[family]),
            soc_citations=tuple(map(Citation.from_source, implementation.soc_sources)),
        )
