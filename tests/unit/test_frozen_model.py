"""`FrozenModel`, the base class of the stored models."""

import pytest

from npubook.model.base import DefinitionLocation

LOCATION = DefinitionLocation(name="neg", file="a.py", lines=(1, 2))


def test_copy_with_replaces_field_and_keeps_original():
    assert LOCATION.copy_with(file="b.py") == DefinitionLocation(name="neg", file="b.py", lines=(1, 2))
    assert LOCATION.file == "a.py"


def test_copy_with_rejects_unknown_field():
    with pytest.raises(TypeError, match=r"DefinitionLocation has no field path$"):
        LOCATION.copy_with(name="abs", path="b.py")
