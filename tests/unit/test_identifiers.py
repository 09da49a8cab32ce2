"""Splitting identifiers into words."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npubook.runtime.identifiers import split_identifier


@pytest.mark.parametrize(
    ("name", "attach_digits", "expected"),
    [
        ("LazyConv2d", True, ["Lazy", "Conv2d"]),
        ("LazyConv2d", False, ["Lazy", "Conv", "2", "d"]),
        ("LSTMCell", True, ["LSTM", "Cell"]),
        ("max_pool3d", True, ["max", "pool3d"]),
        ("L1Loss", True, ["L1", "Loss"]),
        ("__add__", True, ["add"]),
        ("_", True, []),
    ],
)
def test_split_identifier_finds_words(name, attach_digits, expected):
    assert split_identifier(name, attach_digits) == expected


@given(st.text("abdABD012_", max_size=20), st.booleans())
def test_split_identifier_words_join_to_name_without_underscores(name, attach_digits):
    words = split_identifier(name, attach_digits)
    assert "".join(words) == name.replace("_", "")
    assert "" not in words
