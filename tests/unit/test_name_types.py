"""The parsed names: `ApiName`, `TestId` and `Release`."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npubook.model.names import ApiName, Release, TestId, list_version_aliases

COMPONENTS = st.lists(st.text("abzAZ09_", min_size=1, max_size=8), min_size=1, max_size=4)
RELEASE_NUMBERS = st.lists(st.integers(0, 99), min_size=2, max_size=3)


@pytest.mark.parametrize(
    ("text", "parent", "short_name"), [("torch.Tensor.indices", "torch.Tensor", "indices"), ("torch", "", "torch")]
)
def test_api_name_splits_at_last_dot(text, parent, short_name):
    name = ApiName(text)
    assert name.short_name == short_name
    assert name.parent == parent
    assert isinstance(name.parent, ApiName)


@pytest.mark.parametrize("text", ["torch.abs", "torch.Tensor.abs_", "torch.Tensor.__add__"])
def test_api_name_without_private_component_is_public(text):
    assert ApiName(text).is_public


@pytest.mark.parametrize("text", ["torch._foreach_abs", "torch._C.Graph", "torch.Tensor.__mangled"])
def test_api_name_with_private_component_is_not_public(text):
    assert not ApiName(text).is_public


@given(COMPONENTS)
def test_api_name_prints_as_its_text(components):
    text = ".".join(components)
    name = ApiName(text)
    assert name.parts == tuple(components)
    assert str(name) == text
    assert json.dumps(name) == json.dumps(text)
    assert name in {text}


@pytest.mark.parametrize(
    ("text", "qualified_name", "method_name"),
    [
        ("test/test_nn.py::TestNN.test_add", "TestNN.test_add", "test_add"),
        ("test/test_nn.py::test_add", "test_add", "test_add"),
        ("test/test_nn.py", "", ""),
    ],
)
def test_test_id_splits_path_and_name(text, qualified_name, method_name):
    test_id = TestId(text)
    assert test_id.path == "test/test_nn.py"
    assert test_id.qualified_name == qualified_name
    assert test_id.method_name == method_name


@given(COMPONENTS, COMPONENTS)
def test_test_id_prints_as_its_text(path_components, name_components):
    text = f"{'/'.join(path_components)}.py::{'.'.join(name_components)}"
    test_id = TestId(text)
    assert str(test_id) == text
    assert json.dumps(test_id) == json.dumps(text)
    assert TestId.from_parts(test_id.path, test_id.qualified_name) == text


@pytest.mark.parametrize(
    ("version", "numbers", "series", "padded"),
    [
        ("v2.7.1", (2, 7, 1), (2, 7), (2, 7, 1)),
        ("2.7.1+cpu", (2, 7, 1), (2, 7), (2, 7, 1)),
        ("V2.10", (2, 10), (2, 10), (2, 10, 0)),
        ("master", (), (), ()),
    ],
)
def test_release_parses_leading_numbers(version, numbers, series, padded):
    release = Release.from_version(version)
    assert release == numbers
    assert release.series == series
    assert release.padded_release == padded


def test_release_compares_numerically():
    assert Release.from_version("v2.9.1") < Release.from_version("v2.10.0")


@pytest.mark.parametrize(
    ("version", "expected"),
    [("2.7", ["2.7", "2.7.1"]), ("2.7.1", ["2.7.1"]), ("2.1", []), ("master", ["2.7", "2.7.1", "2.10.0"])],
)
def test_release_includes_releases_with_same_prefix(version, expected):
    release = Release.from_version(version)
    candidates = map(Release.from_version, ("2.7", "2.7.1", "2.10.0"))
    assert [str(candidate) for candidate in candidates if release.includes_release(candidate)] == expected


@given(RELEASE_NUMBERS, st.sampled_from(["", "v", "V"]), st.sampled_from(["", "+cpu", "rc1", ".post2"]))
def test_release_prints_as_its_text(numbers, prefix, suffix):
    text = ".".join(map(str, numbers))
    assert str(Release.from_version(prefix + text + suffix)) == text


@pytest.mark.parametrize(
    ("version", "expected"),
    [("v2.7", ("v2.7", "v2.7.0")), ("2.10", ("2.10", "2.10.0")), ("v2.7.1", ("v2.7.1",)), ("master", ("master",))],
)
def test_version_aliases_add_missing_patch_number(version, expected):
    assert list_version_aliases(version) == expected


@given(RELEASE_NUMBERS)
def test_version_aliases_start_with_version_and_name_same_release(numbers):
    version = "v" + ".".join(map(str, numbers))
    aliases = list_version_aliases(version)
    assert aliases[0] == version
    assert {Release.from_version(alias).padded_release for alias in aliases} == {Release(numbers).padded_release}
