"""Recognizes the optional packages of PyTorch's tests when a log or an error reports one as missing."""

import re

_SAME_NAME_PACKAGES = (
    "astunparse boto3 dill einops expecttest fsspec hypothesis jinja2 lark librosa matplotlib moviepy mpmath networkx "
    "numba numpy onnx onnxruntime onnxscript optree packaging pandas parameterized psutil pulp pydot pytest "
    "safetensors scipy setuptools sympy tabulate tensorboard torchaudio torchvision tqdm transformers xdoctest"
)
# Only known modules get a command: an unknown one may be a helper of the test tree, and a stranger's name on PyPI.
_PACKAGES_BY_MODULE = {name: name for name in _SAME_NAME_PACKAGES.split()} | {
    "PIL": "pillow",
    "_pytest": "pytest",
    "etcd": "python-etcd",
    "google": "protobuf",
    "opt_einsum": "opt-einsum",
    "sklearn": "scikit-learn",
    "xmlrunner": "unittest-xml-reporting",
    "yaml": "pyyaml",
    "z3": "z3-solver",
}
_MISSING_MODULE = re.compile(r"No module named '(\w+)'")
_SKIP_REASON = re.compile(r"""(?m)\bskipped (['"].*)$""")
_ABSENCE_PHRASE = re.compile(r"(?i)\b(no|not|without|missing|unavailable|requires?|required|needs?)\b")
_VERSION_CONSTRAINT = re.compile(r"\d\.\d|[<>]")


def find_missing_package(text: str) -> str | None:
    """Return the PyPI name of a known package that an import error or a skip reason in `text` reports as missing."""
    modules = _MISSING_MODULE.findall(text)
    for reason in _SKIP_REASON.findall(text):
        if _ABSENCE_PHRASE.search(reason) and not _VERSION_CONSTRAINT.search(reason) and len(reason.split()) <= 10:
            # The test framework imports NumPy, so a test that misses it failed to import it together with SciPy.
            words = re.findall(r"\w+", reason.lower().replace("numpy not found", "scipy"))
            modules += [word for word in words if word not in ("numpy", "onnx")]
    return next((_PACKAGES_BY_MODULE[module] for module in modules if module in _PACKAGES_BY_MODULE), None)


def format_install_command(package: str, python: str = "python") -> str:
    """Return the shell command that installs `package` in the interpreter at the path `python`."""
    return f"{python} -m pip install {package}"
