"""Combines `rehearsal_refuses`, torch_npu's own rules and those of a rules file into one verdict per call."""

from __future__ import annotations

import contextlib
import functools
import json
import os
from collections.abc import Callable, Collection, Mapping, Sequence

from .arguments import decode_arguments
from .evaluation import Step, evaluate_steps
from .own_kernels import OWN_RULES, UNCHECKED_OPERATORS, is_host_copy
from .refused_dtypes import check_refused_dtypes, get_operator_name
from .specialization import accepts_every_call, specialize_steps
from .verdicts import Action, Scope, Verdict, format_aclnn_error, format_unsupported_error

_NOTICE = "[npubook] This is the rehearsal device, not an NPU."  # as in device_names.py
_LAYOUTS = {scope: scope.name.lower() for scope in Scope}
_parse_steps = functools.cache(json.loads)


class Emulator:
    """The rules of the device. Overloads are named as in a rules file, such as `add.Tensor`."""

    def __init__(
        self, family: str, operators: Mapping[str, Mapping[str, str]], refused_dtypes: Mapping[str, Collection[str]]
    ) -> None:
        """Emulate `family`, unless it is empty, with the `operators` of a rules file, and refuse `refused_dtypes`."""
        self.family, self.operators, self.refused_dtypes = family, operators, refused_dtypes
        self.on_silent_fallback: Callable[[str], None] | None = None
        """Called with the operator when a call is forecast to compute on the CPU without a warning."""
        self._specialized_steps: dict[tuple[str, Scope, bytes], list[Step]] = {}
        self._printed_warnings: set[str] = set()

    def list_dense_overloads(self) -> list[str]:
        """Return the dense overloads that have a rule."""
        listed = [overload for overload in self.operators.get("dense", ()) if not _is_unchecked(overload, Scope.DENSE)]
        return [*OWN_RULES, *listed] if self.family else []

    def is_unregistered(self, overload: str, scope: Scope) -> bool:
        """Return whether torch_npu is known to have no kernel for the aten `overload` in `scope`."""
        overloads = self.operators.get(_LAYOUTS[scope])
        if overloads is None or overload in overloads or "::" in overload:
            return False
        return not (scope is Scope.DENSE and (overload in OWN_RULES or _is_unchecked(overload, scope)))

    def uses_parameter(self, overload: str, scope: Scope, parameter: str) -> bool:
        """Return whether `evaluate_call` needs the argument for `parameter` of `overload` in `scope`."""
        if get_operator_name(overload) in self.refused_dtypes:
            return True
        if self.family and scope is Scope.DENSE and overload in OWN_RULES:
            return parameter in OWN_RULES[overload].parameters
        text = self._get_steps_text(overload, scope)
        return f'["argument","{parameter}"' in text or '"has_empty_argument"' in text or overload == "copy_"

    def evaluate_call(self, overload: str, scope: Scope, summary: bytes, exact_arguments: bytes | None) -> Verdict:
        """Return the verdict on a call of `overload` in `scope`, and print its warning if that is new.

        `summary` and `exact_arguments` describe the arguments. The latter is None unless the verdict on `summary` has
        asked for it.
        """
        if exact_arguments is not None:
            steps = self._specialized_steps[overload, scope, summary]
            return self._announce_verdict(overload, self._evaluate_steps(overload, scope, steps, exact_arguments))
        operator, arguments = get_operator_name(overload), decode_arguments(summary)
        dtypes = self.refused_dtypes.get(operator)
        if dtypes and (refusal := check_refused_dtypes(operator, dtypes, arguments)):
            return refusal
        if not self.family or scope is Scope.NESTED:
            return Verdict()
        if scope is Scope.DENSE and overload in OWN_RULES:
            return self._announce_verdict(overload, OWN_RULES[overload].evaluate(arguments))
        if self.is_unregistered(overload, scope):
            return self._announce_verdict(overload, _forecast_unregistered_call(overload, scope))
        if _is_unchecked(overload, scope) or is_host_copy(overload, arguments):
            return Verdict()
        steps = specialize_steps(_parse_steps(self._get_steps_text(overload, scope)), arguments)
        if accepts_every_call(steps):
            return Verdict()
        self._specialized_steps[overload, scope, summary] = steps
        return Verdict(Action.NEEDS_EXACT_ARGUMENTS)

    def _get_steps_text(self, overload: str, scope: Scope) -> str:
        """Return the steps of `overload` in `scope` as JSON."""
        return self.operators.get(_LAYOUTS[scope], {}).get(overload, "[]")

    def _announce_verdict(self, overload: str, verdict: Verdict) -> Verdict:
        """Print the warning of `verdict` if it is new, and return `verdict` with its error marked as a forecast."""
        if verdict.warning and verdict.warning not in self._printed_warnings:
            self._printed_warnings.add(verdict.warning)
            with contextlib.suppress(OSError):  # like torch_npu, bypass Python's warning filters and `sys.stderr`
                os.write(2, f"Warning: {verdict.warning}\n{_NOTICE} It forecasts this for {self.family}.\n".encode())
        if not verdict.error:
            return verdict
        citation = f", from {verdict.source}" if verdict.source else ""
        marker = f"{_NOTICE} It forecasts this error of aten::{overload} for {self.family}{citation}."
        return verdict._replace(error=f"{verdict.error}\n{marker}")

    def _evaluate_steps(self, overload: str, scope: Scope, steps: Sequence[Step], exact_arguments: bytes) -> Verdict:
        """Return the verdict of the `steps` of `overload` in `scope` on the call that `exact_arguments` describes."""
        outcome = evaluate_steps(steps, decode_arguments(exact_arguments))
        if outcome.route == "refused":
            error = format_aclnn_error(outcome.function, outcome.message) if outcome.function else outcome.message
            return Verdict(error=error or f"aten::{overload} refuses its arguments.", source=outcome.source)
        if outcome.route == "cpu" and not outcome.message and self.on_silent_fallback:
            self.on_silent_fallback(overload.partition(".")[0])
        if outcome.route == "decomposition":
            return Verdict(Action.DECOMPOSE if scope is Scope.DENSE else Action.RUN_SHARED_KERNEL)
        return Verdict(warning=outcome.message)


def _is_unchecked(overload: str, scope: Scope) -> bool:
    """Return whether `overload` in `scope` is a dense kernel of torch_npu that has no rule."""
    return scope is Scope.DENSE and overload.partition(".")[0] in UNCHECKED_OPERATORS


def _forecast_unregistered_call(overload: str, scope: Scope) -> Verdict:
    """Return what the backend fallback of `scope` does with `overload`. The compressed layouts have no fallback."""
    if scope is Scope.COMPRESSED:
        return Verdict(error=f"Could not run 'aten::{overload}' with arguments from the 'SparseCsrnpu' backend.")
    message = f"CAUTION: The operator 'aten::{overload}' is not currently supported on the NPU backend"
    if scope is Scope.SPARSE:
        source = "torch_npu/csrc/aten/VariableFallbackKernel.cpp"
        return Verdict(error=format_unsupported_error(f"{message}."), source=source)
    return Verdict(warning=f"{message} and will fall back to run on the CPU. This may have performance implications.")
