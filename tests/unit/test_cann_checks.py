"""The rejections that are derived from the C++ of an aclnn function."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cann_helpers import SOURCE_PATH, build_source, is_rejected, read_files, read_wobble

FAIL = "return ACLNN_ERR_PARAM_INVALID"
CHECK_NARROW = f"OP_CHECK_DTYPE_NOT_SUPPORT(x, NARROW, {FAIL});"
CHECK_WIDE = f"OP_CHECK_DTYPE_NOT_SUPPORT(x, WIDE, {FAIL});"
NARROW = {"float32", "float16"}
WIDE = {"float32", "int32", "bfloat16"}


def test_parameters_are_listed_in_order_with_their_kinds():
    function = read_wobble("")
    assert [(parameter.name, parameter.kind) for parameter in function.parameters] == [
        ("x", "tensor"),
        ("y", "tensor"),
        ("items", "tensor_list"),
        ("mode", "other"),
        ("out", "tensor"),
    ]
    assert function.rejections == ()


def test_facts_cite_the_signature_and_each_check():
    body = f"""/* two
    lines */ const char* text = "}} // {{";
    if (x->GetDataType() == DataType::DT_BOOL) {{ {FAIL}; }}
    if (x->GetDataType() == DataType::DT_INT8) {{ {FAIL}; }}"""
    lines = build_source(body).split("\n")
    function = read_wobble(body)
    assert (function.citation.repository, function.citation.file) == ("ops-toy", SOURCE_PATH)
    assert "aclnnWobbleGetWorkspaceSize" in lines[function.citation.line - 1]
    assert [lines[rejection.citation.line - 1] for rejection in function.rejections] == body.split("\n")[2:]


@pytest.mark.parametrize(
    ("helpers", "body"),
    [
        ("", CHECK_NARROW),
        ("", f'if (!CheckType(x->GetDataType(), NARROW)) {{ OP_LOGE(1, "%s", f(x)); {FAIL}; }}'),
        ("", f"OP_CHECK(::CheckType(x->GetDataType(), NARROW), Report(__func__), {FAIL});"),
        ("", f"auto t = x->GetDataType(); if (t != DT_FLOAT and not (t == DT_FLOAT16)) {FAIL};"),
        ("", f"if (std::find(NARROW.begin(), NARROW.end(), x->GetDataType()) == NARROW.end()) {FAIL};"),
        ("", f"switch (x->GetDataType()) {{ case DT_FLOAT: case DT_FLOAT16: {{ break; }} default: {FAIL}; }}"),
        ("", f"for (const auto& one : {{y, x}}) {{ OP_CHECK_DTYPE_NOT_SUPPORT(one, NARROW, {FAIL}); }}"),
        ("", f"auto c = l0op::Contiguous(x, executor); OP_CHECK_DTYPE_NOT_SUPPORT(c, NARROW, {FAIL});"),
        ("", f"auto list = NARROW; if (mode) {{ auto list = WIDE; }} OP_CHECK_DTYPE_NOT_SUPPORT(x, list, {FAIL});"),
        ("", f"if (Opaque(y) >> 2) {{ {FAIL}; }} {CHECK_NARROW}"),
        (
            "#define DEMAND(test, code) do { \\\n if (!(test)) { return code; } } while (0)",
            "DEMAND(CheckType(x->GetDataType(), NARROW), 7);",
        ),
        (
            f"aclnnStatus Verify(const aclTensor* x) {{ {CHECK_NARROW} return Opaque(x); }}",
            "auto status = Verify(x); CHECK_RET(status == ACLNN_SUCCESS, status);",
        ),
        ("", f"auto status = Opaque(x); if (status != ACLNN_SUCCESS) return status; {CHECK_NARROW}"),
        (
            "bool Get(const aclTensor* t, DataType& d)"
            "{ CHECK_RET(Opaque(t), false); d = t->GetDataType(); return true; }",
            "DataType d = DT_BOOL; CHECK_RET(Get(x, d), 5); CHECK_RET(CheckType(d, NARROW), 5);",
        ),
        (
            "struct Inputs { int64_t mode; const aclTensor* first = nullptr; };",
            f"Inputs inputs{{mode, y}}; inputs.first = x; OP_CHECK_DTYPE_NOT_SUPPORT(inputs.first, NARROW, {FAIL});",
        ),
        (
            "bool Ok(const aclScalar* s) { return true; } "
            "bool Ok(const aclTensor* t) { return CheckType(t->GetDataType(), NARROW); }",
            'CHECK_COND(Ok(x), ACLNN_ERR_PARAM_INVALID, "text");',
        ),
    ],
)
def test_check_is_followed_in_each_form(helpers, body):
    limit = read_wobble(body, helpers).parameters[0].dtypes
    assert (limit.accepted, limit.source, limit.has_exemptions) == (NARROW, "check", False)


@pytest.mark.parametrize(
    "body",
    [
        "bool usesFastKernel = CheckType(x->GetDataType(), NARROW); if (usesFastKernel) { l0op::Fast(x); }",
        'if (!CheckType(x->GetDataType(), NARROW)) { OP_LOGW("slow"); }',
        f"if (Opaque(x)) {{ {CHECK_NARROW} }}",
        f"if (Opaque(x)) {{ return ACLNN_SUCCESS; }} {CHECK_NARROW}",
        f"while (Opaque(x)) {{ if (mode > 1) return ACLNN_SUCCESS; if (mode < 2) return 0; }} {CHECK_NARROW}",
        f"x = Convert(x); {CHECK_NARROW}",
        f"Convert(&x); {CHECK_NARROW}",
        f"const_cast<aclTensor*>(x)->SetDataType(DT_FLOAT); {CHECK_NARROW}",
        f"auto list = NARROW; list.push_back(Opaque()); OP_CHECK_DTYPE_NOT_SUPPORT(x, list, {FAIL});",
        f"OP_CHECK_DTYPE_NOT_SUPPORT(x, UNDEFINED_LIST, {FAIL});",
        f"if (auto [a, b] = Opaque(); a) {{ return ACLNN_SUCCESS; }} {CHECK_NARROW}",
        f"bool found = false; for (int i = 0; i < Opaque(); i++) {{ found = Opaque(i); }} if (!found) {FAIL};",
        f"OP_CHECK_NULL(x, {FAIL}); if (y == nullptr) {FAIL};",
    ],
)
def test_unresolved_or_harmless_code_rejects_nothing(body):
    assert read_wobble(body).rejections == ()


def test_unresolved_condition_accepts_the_union():
    function = read_wobble(f"if (Opaque(x)) {{ {CHECK_NARROW} }} else {{ {CHECK_WIDE} }}")
    assert function.parameters[0].dtypes.accepted == NARROW | WIDE


@pytest.mark.parametrize(
    ("test", "wide_families"),
    [
        ("GetCurrentPlatformInfo().GetCurNpuArch() == NpuArch::DAV_2201", {"A2", "A3"}),
        ("op::GetCurrentPlatformInfo().GetCurNpuArch() >= NpuArch::DAV_3510", {"A5"}),
        ("IsRegBase()", {"A5"}),
        ("GetCurrentPlatformInfo().GetSocVersion() == SocVersion::ASCEND910B", {"A2"}),
        ("GetCurrentPlatformInfo().GetSocVersion() == SocVersion::ASCEND310P", set()),
        ("Soc() >= SocVersion::ASCEND910_93 && Soc() <= SocVersion::ASCEND910E", {"A3", "A5"}),
        ("BY_SOC.find(Soc()) != BY_SOC.end() && BY_SOC.find(Soc())->second == 4", {"A3"}),
    ],
)
def test_list_depends_on_the_family(test, wide_families):
    helpers = """SocVersion Soc() { return GetCurrentPlatformInfo().GetSocVersion(); }
    const std::map<SocVersion, int> BY_SOC = {{SocVersion::ASCEND910B, 3}, {SocVersion::ASCEND910_93, 4}};"""
    source = build_source(f"OP_CHECK_DTYPE_NOT_SUPPORT(x, ({test}) ? WIDE : NARROW, {FAIL});", helpers)
    for family, functions in read_files({SOURCE_PATH: source}).functions.items():
        assert functions["aclnnWobble"].parameters[0].dtypes.accepted == (WIDE if family in wide_families else NARROW)


def test_unsupported_family_has_a_rejection_without_conditions():
    body = f"if (!IsRegBase()) {{ {FAIL}; }}"
    assert [rejection.conditions for rejection in read_wobble(body, family="A2").rejections] == [()]
    assert read_wobble(body, family="A5").rejections == ()


def test_check_of_the_promoted_dtype_names_both_parameters():
    function = read_wobble("CHECK_RET(CheckType(op::PromoteType(x->GetDataType(), y->GetDataType()), WIDE), 9);")
    assert function.parameters[0].dtypes.promoted_with == ("y",)
    assert is_rejected(function, dtype_x_y="int64")
    assert not is_rejected(function, dtype_x="int64", dtype_x_y="float32")


def test_early_success_is_an_exemption():
    function = read_wobble(f"if (x->IsEmpty()) {{ return ACLNN_SUCCESS; }} {CHECK_NARROW}")
    assert function.parameters[0].dtypes.has_exemptions
    assert is_rejected(function, dtype_x="int8", is_empty_x=False)
    assert not is_rejected(function, dtype_x="int8", is_empty_x=True)


def test_optional_tensor_needs_no_condition_on_null():
    (rejection,) = read_wobble(f"if (x != nullptr) {{ {CHECK_NARROW} }}").rejections
    assert [condition.subject for condition in rejection.conditions] == ["dtype"]


def test_equal_dtypes_share_their_limit():
    function = read_wobble(f"OP_CHECK_DTYPE_NOT_SAME(y, x, {FAIL}); {CHECK_NARROW}")
    assert function.parameters[1].dtypes.accepted == NARROW
    assert is_rejected(function, has_same_dtype_x_y=False)


def test_ranks_formats_emptiness_and_options_are_limited():
    helpers = "constexpr size_t LOW = 2; enum Mode { FIRST = 1, SECOND };\n#define HIGH (LOW + 3)"
    body = f"""OP_CHECK_MAX_DIM(x, HIGH, {FAIL}); OP_CHECK_MIN_DIM(x, static_cast<size_t>(LOW), {FAIL});
    if (y->GetStorageFormat() != op::Format::FORMAT_NCHW) {FAIL};
    if (out->GetViewShape().GetShapeSize() <= 0) {FAIL};
    CHECK_RET(mode != Mode::SECOND, 3);"""
    function = read_wobble(body, helpers)
    assert function.parameters[0].ranks.accepted == {2, 3, 4, 5}
    assert function.parameters[1].formats.accepted == {"NCHW"}
    assert [is_rejected(function, is_empty_out=value) for value in (True, False)] == [True, False]
    assert [is_rejected(function, value_mode=value) for value in (1, 2)] == [False, True]


def test_unequal_ranks_are_rejected_where_scalars_count_as_vectors():
    helpers = "size_t Rank(const aclTensor* t) { auto n = t->GetViewShape().GetDimNum(); return n == 0 ? 1 : n; }"
    function = read_wobble("CHECK_RET(Rank(x) == Rank(y), 4);", helpers)
    assert is_rejected(function, rank_x=2, rank_y=1, has_same_rank_x_y=False)
    assert not is_rejected(function, rank_x=0, rank_y=1, has_same_rank_x_y=False)


def test_integer_array_is_limited_in_length_and_elements():
    body = f"""OP_CHECK(items->Size() <= 2, {FAIL});
    if (items->Size() == 2 && (*items)[1] != 1) {FAIL};
    for (size_t i = 0; i < items->Size(); i++) {{ if ((*items)[i] < 0) {FAIL}; }}"""
    facts = read_files({SOURCE_PATH: build_source(body).replace("aclTensorList", "aclIntArray")})
    last_conditions = [rejection.conditions[-1] for rejection in facts.functions["A2"]["aclnnWobble"].rejections]
    assert [(one.subject, one.index, one.values & {-1, 0, 1, 3}) for one in last_conditions] == [
        ("length", 0, {3}),
        ("element", 1, {-1, 0, 3}),
        ("element", 0, {-1}),
    ]


@pytest.mark.parametrize(
    ("requirement", "rejected_signs"),
    [("mode > 0.0f", {-1, 0}), ("mode >= 0 && mode < 1", {-1}), ("mode > 0.5", set()), ("mode != mode", set())],
)
def test_floating_point_option_is_limited_only_in_sign(requirement, rejected_signs):
    source = build_source(f"CHECK_RET({requirement}, 2);").replace("int64_t mode", "double mode")
    function = read_files({SOURCE_PATH: source}).functions["A2"]["aclnnWobble"]
    assert {sign for sign in (-1, 0, 1) if is_rejected(function, sign_mode=sign)} == rejected_signs


def test_loop_checks_a_tensor_list():
    body = f"for (uint64_t i = 0; i < items->Size(); ++i) {{ OP_CHECK_DTYPE_NOT_SUPPORT((*items)[i], WIDE, {FAIL}); }}"
    assert read_wobble(body).parameters[2].dtypes.accepted == WIDE


def test_recursion_terminates():
    function = read_wobble(
        f"CHECK_RET(Again(x), 1); {CHECK_NARROW}", "bool Again(const aclTensor* t) { return Again(t); }"
    )
    assert function.parameters[0].dtypes.accepted == NARROW


# Each test in C++ and in Python. `u` and `v` are the results of functions that the reader cannot resolve.
ATOMS = [
    ("CheckType(x->GetDataType(), NARROW)", "dtype in NARROW"),
    ("x->GetDataType() == DT_INT32", "dtype == 'int32'"),
    ("x->GetViewShape().GetDimNum() > 1", "rank > 1"),
    ("IsRegBase()", "family == 'A5'"),
    ("flag", "flag"),
]
OPAQUE_ATOMS = [("Opaque(x)", "u"), ("y->Opaque()", "v")]


def build_programs(atoms):
    """Return a strategy for a statement over `atoms`, as C++ and as lines of Python."""
    tests = st.recursive(
        st.sampled_from(atoms),
        lambda inner: st.one_of(
            inner.map(lambda a: (f"!({a[0]})", f"not ({a[1]})")),
            st.tuples(inner, inner).map(lambda a: (f"({a[0][0]} && {a[1][0]})", f"(({a[0][1]}) and ({a[1][1]}))")),
            st.tuples(inner, inner).map(lambda a: (f"({a[0][0]} || {a[1][0]})", f"(({a[0][1]}) or ({a[1][1]}))")),
        ),
        max_leaves=3,
    )

    def build_if(test, if_true, if_false):
        """Return an `if` statement."""
        true_lines, false_lines = ([f" {line}" for line in branch[1]] for branch in (if_true, if_false))
        cpp = f"if ({test[0]}) {{\n{if_true[0]}\n}} else {{\n{if_false[0]}\n}}"
        return cpp, [f"if {test[1]}:", *true_lines, "else:", *false_lines]

    leaves = st.one_of(
        st.sampled_from([(f"{FAIL};", ["return True"]), ("return ACLNN_SUCCESS;", ["return False"]), (";", ["pass"])]),
        tests.map(lambda test: (f"flag = {test[0]};", [f"flag = {test[1]}"])),
        tests.map(lambda test: (f"CHECK_RET({test[0]}, 7);", [f"if not ({test[1]}): return True"])),
    )
    return st.recursive(
        leaves,
        lambda inner: (
            st.builds(build_if, tests, inner, inner)
            | st.builds(lambda a, b: (f"{a[0]}\n{b[0]}", a[1] + b[1]), inner, inner)
        ),
        max_leaves=6,
    )


def compare_with_execution(program):
    """Yield for each input whether `program` is forecast to fail, and whether it fails for all opaque results."""
    namespace = {"NARROW": NARROW}
    exec("\n ".join(["def fails(family, dtype, rank, u, v, flag=False):", *program[1], "return False"]), namespace)
    functions = read_files({SOURCE_PATH: build_source(f"bool flag = false;\n{program[0]}")}).functions
    for family, dtype, rank in itertools.product(("A2", "A5"), ("float32", "int32", "bool"), (1, 2)):
        results = [namespace["fails"](family, dtype, rank, u, v) for u in (False, True) for v in (False, True)]
        yield is_rejected(functions[family]["aclnnWobble"], dtype_x=dtype, rank_x=rank), all(results)


@settings(max_examples=120, derandomize=True, deadline=None)
@given(build_programs(ATOMS))
def test_resolved_program_is_forecast_exactly(program):
    assert all(forecast == actual for forecast, actual in compare_with_execution(program))


@settings(max_examples=120, derandomize=True, deadline=None)
@given(build_programs(ATOMS + OPAQUE_ATOMS))
def test_rejection_holds_for_every_result_of_unresolved_calls(program):
    assert all(actual for forecast, actual in compare_with_execution(program) if forecast)
