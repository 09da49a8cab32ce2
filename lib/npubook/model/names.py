"""Parsing and normalization of API names, test IDs and version names. No name is ever evaluated."""

import functools
import re
import unicodedata
from urllib.parse import quote

from npubook.errors import NpubookError
from npubook.util.files import compute_digest

MAX_NAME_LENGTH = 200
MASTER_BRANCH = "master"
_DOTTED_NAME_PATTERN = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)
NPU_PREFIX_PATTERN = re.compile(r"\btorch(?:_npu)?\.npu\.|\btorch_npu\.(?=profiler\.)")
"""Matches the prefix of an NPU name whose counterpart is in `torch.cuda` or `torch.profiler`."""
DTYPE_IN_TEST_NAME = re.compile(r"(?<=_)(b?float\d+|complex\d+|u?int\d+|bool)(?=_|$)")
_RELEASE_PATTERN = re.compile(r"[vV]?(\d+\.\d+(?:\.\d+)?)")


def split_names(text: str) -> list[str]:
    """Split `text` at ASCII and Chinese commas and semicolons outside parentheses, and drop empty items."""
    parts = re.split(r"[,，;；、](?![^(（]*[)）])", text)
    return [part.strip() for part in parts if part.strip()]


def normalize_api_name(raw_name: str) -> str:
    """Return the dotted name in `raw_name`, without backticks, Markdown escapes or a trailing call.

    Raises `NpubookError` if the result is too long or is not a dotted name.
    """
    text = unicodedata.normalize("NFKC", raw_name).strip().strip("`").replace("\\_", "_")
    text = re.sub(r"\([^()]*\)$", "", text).strip()
    if len(text) > MAX_NAME_LENGTH:
        raise NpubookError(f"{text[:40]!r}... is longer than {MAX_NAME_LENGTH} characters")
    if not _DOTTED_NAME_PATTERN.fullmatch(text):
        raise NpubookError(f"{raw_name!r} is not an API name; write a dotted name such as torch.Tensor.indices")
    return text


class ApiName(str):
    """A dotted name, such as `torch.Tensor.indices`. It compares and serializes as its text."""

    @functools.cached_property
    def parts(self) -> tuple[str, ...]:
        """The components between the dots."""
        return tuple(self.split("."))

    @property
    def short_name(self) -> str:
        """The last component, such as `indices`."""
        return self.parts[-1]

    @property
    def called_name(self) -> str:
        """The name by which code calls the API: `short_name`, or the name of the class for a constructor."""
        return self.removesuffix(".__init__").rpartition(".")[2]

    @property
    def parent(self) -> "ApiName":
        """The name of the enclosing module or class, such as `torch.Tensor`; empty if there is only one component."""
        return ApiName(".".join(self.parts[:-1]))

    @property
    def is_public(self) -> bool:
        """Whether no component starts with an underscore, dunder names excepted. This is the programme's rule."""
        return not any(part.startswith("_") and not is_dunder(part) for part in self.parts)


class TestId(str):
    """The ID of an upstream test, such as `test/test_nn.py::TestNN.test_add`.

    It compares and serializes as its text.
    """

    __test__ = False  # pytest must not collect it
    path: str
    """The test file, such as `test/test_nn.py`."""
    qualified_name: str
    """The class and method, such as `TestNN.test_add`; empty if the text names only a file."""

    def __init__(self, text: str) -> None:
        """Split `text` at the first `::` into `path` and `qualified_name`, which is empty if there is no `::`."""
        self.path, _, self.qualified_name = text.partition("::")

    @classmethod
    def from_parts(cls, path: str, qualified_name: str) -> "TestId":
        """Build the ID of the test `qualified_name` in the file `path`."""
        return cls(f"{path}::{qualified_name}")

    @property
    def method_name(self) -> str:
        """The name of the test function, such as `test_add`."""
        return self.qualified_name.rpartition(".")[2]


class Release(tuple[int, ...]):
    """The numbers of a release, such as (2, 7, 1). It is empty for a branch such as `master`."""

    @classmethod
    def from_version(cls, version: str) -> "Release":
        """Parse the two or three leading numbers of `version`, as in `v2.7.1` or `2.7.1+cpu`.

        The release is empty if `version` does not start with such numbers, as for `master`.
        """
        match = _RELEASE_PATTERN.match(version)
        return cls(map(int, match[1].split(".")) if match else ())

    def __str__(self) -> str:
        """Join the numbers with dots, as in `2.7.1`."""
        return ".".join(map(str, self))

    @property
    def series(self) -> "Release":
        """The major and minor numbers."""
        return Release(self[:2])

    @property
    def padded_release(self) -> "Release":
        """The release with three numbers: 2.7 means 2.7.0. An empty release stays empty."""
        return Release((*self, 0)[:3] if self else ())

    def includes_release(self, other: "Release") -> bool:
        """Return whether `other` starts with these numbers. 2.7 includes 2.7.1, and an empty release includes all."""
        return other[: len(self)] == self


def list_version_aliases(version: str) -> tuple[str, ...]:
    """Return the names that `version` may stand for, itself first: `v2.7` also means `v2.7.0`."""
    return (version, f"{version}.0") if re.fullmatch(r"v?\d+\.\d+", version) else (version,)


def is_class_name(name: str) -> bool:
    """Return whether `name` starts with an uppercase letter, after any underscores."""
    return name.lstrip("_")[:1].isupper()


def is_dunder(name: str) -> bool:
    """Return whether `name` starts and ends with two underscores."""
    return name.startswith("__") and name.endswith("__")


def encode_api_directory(api: str) -> str:
    """Return the directory name for `api`.

    A name with upper-case letters gets a hash suffix, so that `torch.Tensor` and `torch.tensor` differ on a
    case-insensitive file system.
    """
    return api if api == api.lower() else f"{api}-{compute_digest(api)[:4]}"


def normalize_version(name: str) -> str:
    """Return `v2.7.1` for `2.7.1`, `v2.7.1` and `V2.7.1`, and keep any other name, such as a branch name.

    Raises `NpubookError` if `name` is empty or starts with `.` or `-`.
    """
    name = unicodedata.normalize("NFKC", name).strip()
    if not name or name.startswith((".", "-")):
        raise NpubookError(f"{name!r} is not a version name; write one such as v2.7.1 or master")
    match = _RELEASE_PATTERN.fullmatch(name)
    return f"v{match[1]}" if match else name


def get_version_sort_key(name: str) -> tuple[bool, tuple[int, ...], str]:
    """Return a key that sorts releases by number, followed by branches by name."""
    release = Release.from_version(name)
    return not release, release, name


def encode_version_directory(name: str) -> str:
    """Return the directory name for the version `name`, with characters such as `/` percent-encoded."""
    return quote(name, safe="+")
