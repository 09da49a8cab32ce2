"""Trial calls on the real torch, and the verdicts that follow from them."""

import functools

import pytest

from npubook.execution.runner import select_requested_device
from npubook.generation.trial_calls import run_trial_calls


@pytest.fixture(scope="module")
def observe_api(torch_analysis):
    interpreter = torch_analysis.version.interpreter
    select_rehearsal = functools.cache(lambda: select_requested_device(interpreter, "rehearsal"))

    def run_trial(api):
        source = run_trial_calls(interpreter, api, torch_analysis.analyze_source(api, False), select_rehearsal)
        return torch_analysis.add_npu_analysis(api, source)

    with interpreter.start_fork_servers(preload_test_tables=False):
        yield run_trial


@pytest.mark.parametrize(
    ("api", "expected_operators"),
    [("torch.is_conj", ()), ("torch.nn.functional.relu", ("aten::relu",)), ("torch.unbind", ("aten::unbind",))],
)
def test_trace_reports_only_operators_of_api(observe_api, api, expected_operators):
    source = observe_api(api)
    assert (source.observed_ops, source.observed_natives) == (expected_operators, ())


def test_trace_reports_native_call_that_bypasses_dispatcher(observe_api):
    assert observe_api("torch.UntypedStorage.nbytes").observed_natives == ("torch._C.StorageBase.nbytes",)


def test_property_of_a_native_attribute_is_not_pure_python(observe_api):
    source = observe_api("torch.jit.ScriptModule.code")
    assert (source.pure_python, source.observed_natives) == (False, ("torch._C.ScriptMethod",))


def test_trace_reports_operator_called_by_composite(observe_api):
    decompositions = observe_api("torch.nn.functional.grid_sample").trial.decompositions
    assert ("aten::grid_sampler", "aten::grid_sampler_2d") in decompositions


@pytest.mark.parametrize(
    "api",
    [
        "torch.nn.modules.utils._reverse_repeat_tuple",
        "torch.utils._pytree._dict_unflatten",
        "torch.fx.Interpreter.call_function",
        "torch.fx.Interpreter.run_node",
    ],
)
def test_generated_sequence_or_callback_is_not_device_work(observe_api, api):
    source = observe_api(api)
    assert source.hardware_related is False
    assert not source.observed_ops


def test_rehearsal_trial_decides_undecided_api(observe_api):
    source = observe_api("torch.distributions.HalfNormal.icdf")
    assert (source.hardware_related, source.ground, source.trial.device) == (True, "observed", "rehearsal")
    assert source.hardware_doubt is None
