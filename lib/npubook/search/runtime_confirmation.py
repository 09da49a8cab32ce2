"""Confirms the results of the static search by running upstream tests, and merges what they do."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from npubook.inference.atoms import ExternalSymbol
from npubook.inference.namespaces import Class
from npubook.inference.resolution import ResolvedTarget, TargetResolver
from npubook.model.names import ApiName
from npubook.model.search import ObservedCall
from npubook.runtime.protocol import (
    TRACE_CALLS,
    ObservedReceiver,
    ObservedTest,
    TraceCallsRequest,
    TracedFile,
    build_trace_id,
)
from npubook.search.observation_index import ObservationIndex, RunKey, RunResult
from npubook.search.trace_selection import Trace
from npubook.search.usages import FileUsages, Usage
from npubook.source.target import locate_api

_TIMEOUT_FACTOR, _TIMEOUT_MARGIN_SECONDS = 20, 300
"""The duration of a task is limited only against a hang: to this multiple of its CPU time limit, plus the margin."""


class TestTracer:
    """Gets traces from `index`, and runs the missing ones until they have used `max_cpu_seconds` in total."""

    __test__ = False  # pytest must not collect it

    def __init__(self, index: ObservationIndex, max_cpu_seconds: float) -> None:
        self._index, self._remaining_cpu_seconds = index, max_cpu_seconds

    def collect_observations(self, traces: Iterable[Trace]) -> dict[Trace, ObservedTest]:
        """Return the observations of `traces`, without those that a time limit stopped or kept from starting."""
        traces_by_key = {RunKey(trace.test_id.path, repr(trace)): trace for trace in traces}

        def run_missing(keys: list[RunKey]) -> dict[RunKey, RunResult[ObservedTest]]:
            """Run the traces of `keys`, and return the results of those that were reported."""
            observations = self._run_traces([traces_by_key[key] for key in keys])
            return {key: _build_result(item) for key in keys if (item := observations.get(traces_by_key[key]))}

        results = self._index.collect_results(traces_by_key, run_missing)
        return {traces_by_key[key]: result.value for key, result in results.items() if result.is_complete}

    def _run_traces(self, traces: Sequence[Trace]) -> dict[Trace, ObservedTest]:
        """Run `traces` in one task, which imports a file once per traced name, and return their observations."""
        if self._remaining_cpu_seconds <= 0:
            return {}
        files: dict[str, TracedFile] = {}
        trace_ids = {}
        for trace in traces:
            test_id, name, lines, max_step_count = trace
            file = TracedFile(path=test_id.path, tests=[], name=name, lines=list(lines), max_step_count=max_step_count)
            files.setdefault(repr(file), file)["tests"].append(test_id.qualified_name)
            trace_ids[trace] = build_trace_id(file, test_id.qualified_name)
        request = TraceCallsRequest(
            root=self._index.root, files=list(files.values()), max_cpu_seconds=self._remaining_cpu_seconds
        )
        timeout_seconds = _TIMEOUT_FACTOR * self._remaining_cpu_seconds + _TIMEOUT_MARGIN_SECONDS
        reply = self._index.interpreter.run_task(TRACE_CALLS, request, timeout_seconds).data
        self._remaining_cpu_seconds -= sum(observation["cpu_seconds"] for observation in reply.values())
        return {trace: reply[trace_id] for trace, trace_id in trace_ids.items() if trace_id in reply}


def _build_result(observation: ObservedTest) -> RunResult[ObservedTest]:
    """Return `observation` for the index. A test that fails or is skipped may lack a file, so it depends on all."""
    read_paths = None if observation["outcome"] in ("failed", "skipped") else observation["read_paths"]
    return RunResult(observation, observation["outcome"] != "timeout", read_paths)


class _FileObservations:
    """What the tests of one file did with one identifier, by line number."""

    def __init__(self) -> None:
        self.tests_by_target: dict[int, dict[ResolvedTarget, list[str]]] = defaultdict(dict)
        self.calls: dict[int, list[ObservedCall]] = defaultdict(list)
        self.passed_tests: set[str] = set()

    def update_usage(self, usage: Usage) -> Usage:
        """Return `usage` with the targets and calls that were observed at its site, if any.

        Only an `attribute` usage gets observed targets, and it keeps the inferred ones for tests that did not pass. A
        `bare` usage gets only the calls. Any other usage is returned unchanged.
        """
        calls, observed = tuple(self.calls.get(usage.line, ())), self.tests_by_target.get(usage.line)
        if usage.form == "bare" and calls:  # an imported name needs no confirmation, but its calls are kept
            return usage._replace(calls=calls, is_observed=True)
        if usage.form != "attribute" or not observed:
            return usage
        targets = [(target, tuple(dict.fromkeys(tests))) for target, tests in observed.items()]
        # The observations of a test that passed are complete. Any other test also keeps its inferred targets.
        for target, tests in usage.targets:
            if remaining_tests := tuple(test for test in tests if test not in self.passed_tests):
                targets.append((target, remaining_tests))
        return usage._replace(
            targets=tuple(targets), observed_targets=frozenset(observed), calls=calls, is_observed=True
        )


def apply_observations(
    resolver: TargetResolver,
    files: Mapping[str, FileUsages],
    search_name: str,
    observations: Mapping[Trace, ObservedTest],
) -> dict[str, FileUsages]:
    """Return a copy of `files` with the targets and calls in `observations` merged into the usages of `search_name`.

    At an observed attribute access, observed targets replace the inferred ones only for the tests that passed.
    """
    name = search_name.partition("@")[0]
    observations_by_path: dict[str, _FileObservations] = defaultdict(_FileObservations)
    for (test_id, *_), observation in observations.items():
        if observation["outcome"] == "skipped":
            continue
        observed = observations_by_path[test_id.path]
        for receiver in (receiver for receiver in observation["receivers"] if receiver["name"] == name):
            target = _resolve_observed_receiver(resolver, receiver)
            observed.tests_by_target[receiver["line"]].setdefault(target, []).append(test_id.qualified_name)
        for call in observation["calls"]:
            fields = {key: value for key, value in call.items() if key != "name"}
            observed.calls[call["line"]].append(ObservedCall(test=test_id, **fields))
        if observation["outcome"] == "passed":
            observed.passed_tests.add(test_id.qualified_name)
    updated_files = dict(files)
    for path, observed in observations_by_path.items():
        usages = [observed.update_usage(usage) for usage in files[path].usages[search_name]]
        updated_files[path] = files[path]._replace(usages={search_name: usages})
    return updated_files


def _resolve_observed_receiver(resolver: TargetResolver, receiver: ObservedReceiver) -> ResolvedTarget:
    """Return the attribute that was accessed on `receiver` as the target that static analysis would give it.

    If it does not resolve in torch's source, the target is built from the observed module or class name.
    """
    name = receiver["name"]
    if (module_name := receiver["module"]) is not None:
        is_in_torch = module_name.partition(".")[0] == "torch"
        module = resolver.evaluator.program.get_module(module_name) if is_in_torch else ExternalSymbol(module_name)
        key = f"{module_name}.{name}"
        return (module and resolver.resolve_attribute(module, name)) or ResolvedTarget(key, key)
    cls = next(_resolve_torch_classes(resolver, receiver["classes"]), None)
    owner = receiver["owner"] or receiver["classes"][0]
    if cls and (receiver["owner"] is None or owner.startswith("torch.") or cls.name == receiver["classes"][0]):
        target = resolver.resolve_attribute(cls.exact_instance[0], name)
        if target and target.name:
            return target
    key = f"{owner.replace('.<locals>', '')}.{name}"
    display_name = f"test.{ApiName(owner).short_name}.{name}" if owner.startswith("test") else key
    return ResolvedTarget(display_name, key, cls.mro_names if cls else ())


def _resolve_torch_classes(resolver: TargetResolver, names: Sequence[str]) -> Iterator[Class]:
    """Yield the class definitions of those qualified `names` that belong to torch, in order."""
    for name in names:
        symbol = locate_api(resolver.evaluator, name).symbol if name.startswith("torch.") else None
        if symbol and isinstance(cls := resolver.evaluator.infer_symbol(symbol)[0], Class):
            yield cls
