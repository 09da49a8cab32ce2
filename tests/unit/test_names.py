"""The normalization of API and version names, and their encoding as directory names."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from name_strategies import API_NAMES
from npubook.errors import NpubookError
from npubook.model.names import (
    encode_api_directory,
    encode_version_directory,
    normalize_api_name,
    normalize_version,
    split_names,
)


@given(API_NAMES, st.sampled_from(["{}", " `{}` ", "{}()", "{}(...)", "{}（）"]))
def test_normalize_api_name_accepts_every_spelling(name, spelling):
    assert normalize_api_name(spelling.format(name)) == normalize_api_name(name.replace("_", "\\_")) == name


@given(st.lists(API_NAMES, min_size=1), st.sampled_from(["、", ", ", "，", "；"]))
def test_split_names_keeps_argument_lists(names, separator):
    assert split_names(separator.join(f"{name}(a, b)" for name in names)) == [f"{name}(a, b)" for name in names]


@pytest.mark.parametrize(
    "text",
    [
        "",
        ".",
        "..",
        "../a",
        "/a",
        "torch/abs",
        "torch.abs/../..",
        "torch\\abs",
        ".torch",
        "torch..abs",
        "．．／a",
        "`../a`()",
        "a\n../b",
    ],
)
def test_normalize_api_name_rejects_path(text):
    with pytest.raises(NpubookError, match="is not an API name"):
        normalize_api_name(text)


@pytest.mark.parametrize("text", ["", ".", "..", "../a", " ../a", "．．／a", ".git", "-a"])
def test_normalize_version_rejects_leading_dot_or_dash(text):
    with pytest.raises(NpubookError, match="is not a version name"):
        normalize_version(text)


@pytest.mark.parametrize(
    ("text", "expected_directory"),
    [
        ("release/2.9", "release%2F2.9"),
        ("a/../../b", "a%2F..%2F..%2Fb"),
        ("/a", "%2Fa"),
        ("a／b", "a%2Fb"),
        ("C:\\a", "C%3A%5Ca"),
        ("a%2Fb", "a%252Fb"),
    ],
)
def test_encode_version_directory_escapes_path_separators(text, expected_directory):
    assert encode_version_directory(normalize_version(text)) == expected_directory


@given(st.text() | st.text("a./\\ "))
def test_encoded_name_is_one_visible_path_component(text):
    directories = []
    with contextlib.suppress(NpubookError):
        directories.append(encode_api_directory(normalize_api_name(text)))
    with contextlib.suppress(NpubookError):
        directories.append(encode_version_directory(normalize_version(text)))
    for directory in directories:
        assert "/" not in directory
        assert not directory.startswith(".")


def test_encode_api_directory_distinguishes_names_by_case():
    assert encode_api_directory("torch.Tensor").lower() != encode_api_directory("torch.tensor").lower()
