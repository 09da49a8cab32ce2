"""Reading invented op-plugin code, and evaluating the resulting steps."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forecast_helpers import OP_PLUGIN_FILES, REGISTRY
from npubook.forecast.cann import CannFunction, Condition, Parameter, Rejection
from npubook.forecast.cann.facts import Limit
from npubook.forecast.linking import Linker
from npubook.forecast.op_plugin import read_op_plugin
from npubook.forecast.op_plugin.preprocessor import preprocess_source
from npubook.forecast.op_plugin.registry import REGISTRY_PATH, parse_registry
from npubook.forecast.summary import list_calls, list_cpu_paths
from npubook.model.forecast import Citation
from npubook.model.names import Release
from npubook.runtime.operator_rules import evaluate_steps
from npubook.runtime.operator_rules.values import TensorValue

RELEASE = Release((2, 7))
SOURCE_PATH = "op_plugin/ops/opapi/Spin.cpp"
SPIN_REGISTRY = """\
official:
  - func: spin(Tensor self, Tensor[] others, int turns=1, Tensor? weight=None) -> Tensor
    op_api: all_version
  - func: flip.out(Tensor self, *, Tensor(a!) out) -> Tensor(a!)
    op_api: all_version
    gen_opapi:
      exec: aclnnSpin, self
custom: []
"""
CITATION = Citation(repository="ops", file="spin.cpp", line=1)
FUNCTIONS = {
    "aclnnSpin": CannFunction(
        "aclnnSpin",
        CITATION,
        (Parameter("input", "tensor", Limit(frozenset({"float32"}), CITATION, "check")),),
        (Rejection((Condition("dtype", ("input",), frozenset({"float64", "int8"})),), CITATION, "check"),),
    )
}
CALL = "EXEC_NPU_CMD(aclnnSpin, self);"


class MemoryTree:
    def __init__(self, files):
        self.files = files

    def has_path(self, path):
        return path in self.files

    def read_text(self, path):
        return self.files[path]

    def list_paths(self, directory, suffix):
        return sorted(path for path in self.files if path.startswith(directory) and path.endswith(suffix))


def read_body(body, helpers="", registry=SPIN_REGISTRY):
    parameters = "const at::Tensor& self, at::TensorList others, int64_t turns, const c10::optional<at::Tensor>& weight"
    source = f"namespace op_api {{\n{helpers}\nat::Tensor spin({parameters}) {{\n{body}\n}}\n}}\n"
    return read_op_plugin(MemoryTree({REGISTRY_PATH: registry, SOURCE_PATH: source}), RELEASE)


def evaluate_call(facts, family="A3", dtype="int8", shape=(2, 3), turns=1, index=0):
    tensor = TensorValue(dtype, shape, "npu")
    arguments = {"self": tensor, "others": (tensor, tensor), "turns": turns, "weight": None}
    steps = Linker(FUNCTIONS).link_steps(facts.implementations[index].steps[family])
    return evaluate_steps(json.loads(json.dumps(steps)), arguments)


@pytest.mark.parametrize(
    ("body", "expected_route"),
    [
        (CALL, "refused"),
        ("auto alias = self.contiguous().unsqueeze(0); EXEC_NPU_CMD(aclnnSpin, alias);", "refused"),
        ("auto cast = self.to(at::kFloat); EXEC_NPU_CMD(aclnnSpin, cast);", "device"),
        ("auto cast = self.to(choose_dtype()); EXEC_NPU_CMD(aclnnSpin, cast);", "unknown"),
        ("EXEC_NPU_CMD(aclnnSpin, self, turns);", "unknown"),
        (f"if (opaque()) {{ {CALL} }} else {{ {CALL} }}", "refused"),
        (f"if (opaque()) return self; {CALL}", "unknown"),
        (f"if (turns == 1) return self; {CALL}", "unknown"),
        (f"if (turns > 1 || weight.has_value()) return self; {CALL}", "refused"),
        (f"switch (turns) {{ case 0: case 1: {CALL} break; default: return self; }}", "refused"),
        (f"switch (turns) {{ case 0: {CALL} break; case 1: return at::sin(self.cpu()); }}", "cpu"),
        (f"DO_COMPATIBILITY(aclnnSpin, at::sin(self.cpu())); {CALL}", "refused"),
        (f"auto run = [&](int count) {{ if (count == 1) {{ {CALL} }} }}; run(turns);", "refused"),
        (f"for (int i = 0; i < turns; i++) {{ {CALL} }}", "refused"),
        (f"for (int i = 1; i < turns; i++) {{ {CALL} }}", "unknown"),
        (f"while (opaque()) {{ {CALL} }}", "unknown"),
        (f"int count = 0; while (opaque()) count++; if (count == 0) {{ {CALL} }}", "unknown"),
        ("auto x = self; while (opaque()) x = x.t(); EXEC_NPU_CMD(aclnnSpin, x);", "refused"),
        ("auto x = self; while (opaque()) x = x.to(at::kFloat); EXEC_NPU_CMD(aclnnSpin, x);", "unknown"),
        (f"int count = 1; {{ int count = 2; }} if (count == 1) {{ {CALL} }}", "refused"),
        (f"if (new Widget) return self; {CALL}", "unknown"),
        ("npu_preparation::check_tensor({}, self, at::kFloat, self.sizes());", "refused"),
        ("npu_preparation::check_tensor({}, self, self, {1}); TORCH_CHECK(self.dim() == 1);", "unknown"),
        ("EXEC_NPU_CMD(aclnnSpin, self.to(at::kFloat)); return at::native::wrap(self);", "device"),
        ("EXEC_NPU_CMD(aclnnSpin, self.to(at::kFloat)); return at::unregistered(self);", "unknown"),
        ("return at::flip(self);", "refused"),
        ("return at::native::foreach_tensor_spin_slow(others);", "decomposition"),
        (f"auto lengths = self.cpu().sum(); {CALL.replace('self', 'self.to(at::kFloat)')}", "device"),
    ],
)
def test_the_route_follows_the_code(body, expected_route):
    facts = read_body(body)
    assert (evaluate_call(facts).route, facts.problems) == (expected_route, ())


def test_a_filtered_list_is_empty_only_if_an_argument_is():
    facts = read_body("""
        std::vector<at::Tensor> kept;
        for (const auto& tensor : others) {
          if (tensor.numel() == 0) { continue; }
          kept.push_back(tensor);
        }
        if (kept.empty()) return self;
        at::TensorList list(kept.begin(), kept.end());
        EXEC_NPU_CMD(aclnnSpin, list);
    """)
    assert [evaluate_call(facts, shape=shape).route for shape in ((2,), (0,))] == ["refused", "unknown"]


def test_a_call_selects_the_overload_by_the_kinds_of_its_arguments():
    helpers = f"void run(const at::Scalar& self) {{}}\nvoid run(const at::Tensor& self) {{ {CALL} }}"
    assert evaluate_call(read_body("run(self);", helpers)).route == "refused"
    assert evaluate_call(read_body("run(self.item());", helpers)).route == "unknown"


@pytest.mark.parametrize("dimensions", ["{}", "c10::SmallVector<int64_t, 8>{}", "opaque()"])
def test_dimensions_are_not_taken_for_names(dimensions):
    helpers = f"void run(Tensor self, IntArrayRef dim) {{ {CALL} }}\nvoid run(Tensor self, DimnameList dim) {{}}"
    assert evaluate_call(read_body(f"run(self, {dimensions});", helpers)).route == "refused"


def test_soc_conditions_are_decided_for_each_family():
    helpers = "bool is_new() { return c10_npu::GetSocVersion() >= c10_npu::SocVersion::Ascend910_9391; }"
    facts = read_body(f"if (!is_new()) return at::sin(self.cpu()); {CALL}", helpers)
    assert [evaluate_call(facts, family).route for family in ("A2", "A3", "A5")] == ["cpu", "refused", "refused"]
    assert facts.implementations[0].soc_sources == (f"op-plugin/{SOURCE_PATH}:2",)


def test_a_check_uses_constants_and_formats_its_message():
    body = 'TORCH_CHECK(self.size(-1) % WIDTH == 0, "no ", self.scalar_type(), self.sizes(), OPS_ERROR(ErrCode::PARAM))'
    facts = read_body(body, "constexpr int64_t WIDTH = 2;")
    assert evaluate_call(facts)[:3] == ("refused", "no Char[2, 3]", f"op-plugin/{SOURCE_PATH}:4")
    assert evaluate_call(facts, shape=(4,)).route == "unknown"


def test_a_cast_binds_no_parameter():
    steps = read_body("EXEC_NPU_CMD(aclnnSpin, self.to(at::kHalf));").implementations[0].steps["A3"]
    assert [(call.function, call.parameters) for call in list_calls(steps, FUNCTIONS)] == [("aclnnSpin", ())]


def test_a_cpu_path_after_a_return_has_the_negated_condition():
    facts = read_body(f"if (turns < 2) {{ {CALL} return self; }}\nreturn at::sin(self.cpu());")
    assert [path.condition for path in list_cpu_paths(facts.implementations[0].steps["A3"])] == ["!(turns < 2)"]


def test_arithmetic_on_lengths_is_no_cpu_path():
    source = "namespace op_api { Tensor spin(Tensor self, Tensor lengths) { at::sub(lengths.cpu(), 1); } }"
    registry = "official:\n  - func: spin(Tensor self, Tensor lengths) -> Tensor\n    op_api: all_version\ncustom: []"
    for text, expected_count in ((source, 0), (source.replace("lengths.cpu", "self.cpu"), 1)):
        facts = read_op_plugin(MemoryTree({REGISTRY_PATH: registry, SOURCE_PATH: text}), RELEASE)
        assert len(list_cpu_paths(facts.implementations[0].steps["A3"])) == expected_count


@pytest.mark.parametrize(
    ("fields", "dtype", "expected_route"),
    [
        ("integral_identity_tensor: self", "int8", "unknown"),
        ("integral_identity_tensor: self", "float64", "refused"),
        ("unsupported_dtypes: {tensor: self, dtypes: [Float], message: no float}", "float32", "refused"),
        ("output_stride: unary", "float32", "device"),
    ],
)
def test_options_of_generated_functions(fields, dtype, expected_route):
    facts = read_body("", registry=SPIN_REGISTRY.replace("      exec:", f"      {fields}\n      exec:"))
    assert evaluate_call(facts, dtype=dtype, index=1).route == expected_route


def test_a_graph_operator_is_refused_only_on_a5():
    facts = read_body("", registry=SPIN_REGISTRY.replace("op_api", "acl_op", 1))
    assert [evaluate_call(facts, family).route for family in ("A3", "A5")] == ["unknown", "refused"]


@pytest.mark.parametrize(
    ("versions", "expected_minors"),
    [("all_version", [6, 7, 10]), ("[v2.7, newest]", [7, 10]), ("[v2.1, v2.7]", [6, 7]), ("v2.1, v2.6", [6])],
)
def test_a_registration_applies_to_its_versions(versions, expected_minors):
    text = f"official:\n  - func: spin(Tensor self) -> Tensor\n    op_api: {versions}\ncustom: []"
    assert [minor for minor in (6, 7, 10) if parse_registry(text, Release((2, minor))).registrations] == expected_minors


def test_the_preprocessor_keeps_the_lines_of_the_release():
    text = '#if VERSION_BETWEEN(V2R1, V2R6)\nold\n#else\nnew "//" /* a\nb */ last // c\n#endif\n'
    assert preprocess_source(text, RELEASE).split("\n") == ["", "", "", 'new "//" ', " last  ", "", ""]
    assert preprocess_source(text, Release((2, 6))).split() == ["old"]


def test_a_malformed_entry_stays_registered_and_is_reported():
    facts = read_body(CALL, registry=SPIN_REGISTRY.replace("exec: aclnnSpin, self", "exec: [aclnnSpin"))
    assert [problem.reason for problem in facts.problems] == ["the entry on line 4 is malformed"]
    assert [evaluate_call(facts, index=index).route for index in (0, 1)] == ["refused", "unknown"]
    assert facts.is_complete


FRAGMENTS = """
    ( ) { } [ ] < > ; , . : ? = & ! + " ' /* #if #endif 0 1.5 self others turns weight if else for while switch case
    return break continue auto at::Tensor std::vector<at::Tensor> .to( .size( .push_back( .value_or( .dtype( std::min(
    std::tie( std::get<0>( at::flip( at::empty( TORCH_CHECK( EXEC_NPU_CMD(aclnnSpin, [&]
"""
fragment_texts = st.lists(st.sampled_from(FRAGMENTS.split()), max_size=14).map(" ".join)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(fragment_texts)
def test_any_body_costs_no_other_overload_its_facts(body):
    facts = read_body(body)
    assert evaluate_call(facts).route in ("refused", "device", "unknown")
    assert evaluate_call(facts, index=1).route == "refused"


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.sampled_from(sorted(OP_PLUGIN_FILES)), st.integers(0, len(REGISTRY)), st.integers(0, 40), fragment_texts)
def test_a_damaged_file_is_the_only_one_reported(path, offset, length, insertion):
    text = OP_PLUGIN_FILES[path]
    files = OP_PLUGIN_FILES | {path: text[:offset] + insertion + text[offset + length :]}
    assert {problem.file for problem in read_op_plugin(MemoryTree(files), RELEASE).problems} <= {path}
