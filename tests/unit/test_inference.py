"""Static inference: snippets against a miniature `torch`, with the expected targets of their `.open` call."""

import textwrap

import pytest

from npubook.workflow.analysis import VersionAnalysis
from npubook.workspace.versions import Workspace
from support import commit_files, write_workspace

BOX, CRATE = "torch.Box.open", "torch.Crate.open"
TORCH_FILES = {
    "torch/__init__.py": "from torch.boxes import Box, Crate, SmallBox\nfrom . import factory\nfrom .star import *\n",
    "torch/star.py": """\
from .boxes import Box as StarBox, Crate as Unexported
__all__ = ["StarBox"]
""",
    "torch/nested/__init__.py": "from ..boxes import Crate as Renamed\n",
    "torch/cycle_a.py": "from torch.cycle_b import Missing\n",
    "torch/cycle_b.py": "from torch.cycle_a import Missing\n",
    "torch/native.pyi": "from torch.boxes import Crate\ndef load() -> Crate: ...\n",
    "torch/boxes.py": """\
class Box:
    def open(self): pass
    def clone(self): return self
    @property
    def crate(self): return Crate()
    @classmethod
    def create(cls): return cls()
    @staticmethod
    def create_crate(): return Crate()

class SmallBox(Box):
    pass

class Crate:
    def __init__(self):
        self.content = Box()
    def open(self): pass
    def __enter__(self): return Box()
    def __exit__(self, *error): pass
    def __getitem__(self, index): return Box()
    def __iter__(self): yield Box()
    def __call__(self): return Box()
    def __add__(self, other): return Box()
""",
    "torch/factory.py": """\
from typing import TYPE_CHECKING, Any, Dict, Iterator, List, Optional, Tuple, TypeVar, Union
from typing_extensions import Self
from torch.boxes import Box, Crate
if TYPE_CHECKING:
    from torch.boxes import Crate as TypingOnly

T = TypeVar("T")
Boxes = List[Box]
DEFAULT = Crate()

def from_body(): return Crate()
def from_class() -> Box: return opaque()
def from_string() -> "Crate": return opaque()
def from_typing_only() -> "TypingOnly": return opaque()
def from_optional() -> Optional[Box]: return opaque()
def from_union() -> Union[Box, Crate]: return opaque()
def from_union_operator() -> Box | None: return opaque()
def from_list() -> list[Box]: return opaque()
def from_alias() -> Boxes: return opaque()
def from_tuple() -> Tuple[Box, Crate]: return opaque()
def from_variadic_tuple() -> Tuple[Crate, ...]: return opaque()
def from_dict() -> Dict[Box, Crate]: return opaque()
def from_iterator() -> Iterator[Crate]: return opaque()
def from_type_variable(value: T) -> T: return opaque()
def from_any_with_body() -> Any: return Crate()
def from_any() -> Any: return opaque()

class Builder(Box):
    label: Crate
    def reset(self) -> Self: return opaque()
""",
}
IMPORT_HEADER = """\
import collections, contextlib, copy, dataclasses, functools, itertools, random, typing, weakref
import torch
from torch import Box, Crate, factory
"""


@pytest.fixture(scope="module")
def miniature_clone(tmp_path_factory):
    return commit_files(tmp_path_factory.mktemp("inference"), TORCH_FILES)


@pytest.fixture
def infer_site(miniature_clone, tmp_path, caplog):
    """Return a function that analyzes `snippet` as a test's body and returns its only call site of `.open`.

    The name `opaque` is undefined, so its value is unknown.
    """

    def infer_snippet_site(snippet):
        (tmp_path / "suite").mkdir()
        source = f"{IMPORT_HEADER}\ndef test_snippet():\n{textwrap.indent(snippet, '    ')}\n"
        compile(source, "test_snippet.py", "exec")  # a syntax error would also make the receiver unknown
        (tmp_path / "suite" / "test_snippet.py").write_text(source, encoding="utf-8")
        config = write_workspace(tmp_path, pytorch=miniature_clone, versions={"main": {"tests": "suite"}})
        analysis = VersionAnalysis(Workspace(config).select_single_version("main"))
        (site,) = analysis.search_tests({BOX: analysis.analyze_declaration(BOX)})[BOX].sites
        assert caplog.messages == []  # an exception in the evaluator is logged and leaves the receiver unknown
        return site

    return infer_snippet_site


ASSIGNMENTS = {
    "constructor": ("Box().open()", BOX),
    "variable": ("x = Crate()\nx.open()", CRATE),
    "rebinding": ("x = Box()\nx = Crate()\nx.open()", CRATE),
    "later rebinding": ("x = Box()\nx.open()\nx = Crate()", BOX),
    "copy before rebinding": ("x = Box()\ny = x\nx = Crate()\ny.open()", BOX),
    "chained": ("x = y = Box()\ny.open()", BOX),
    "unpacking": ("x, y = Box(), Crate()\ny.open()", CRATE),
    "nested unpacking": ("x, (y, z) = Crate(), (Box(), Crate())\ny.open()", BOX),
    "starred unpacking": ("x, *y, z = Box(), Box(), Box(), Crate()\nz.open()", CRATE),
    "swap": ("x, y = Box(), Crate()\nx, y = y, x\nx.open()", CRATE),
    "walrus": ("if (x := Box()):\n    x.open()", BOX),
    "augmented": ("x = Crate()\nx += 1\nx.open()", BOX),
    "with target": ("with Crate() as x:\n    x.open()", BOX),
    "attribute": ("x = Box()\nx.extra = Crate()\nx.extra.open()", CRATE),
}
BRANCHES = {
    "same class in both": ("if opaque:\n    x = Box()\nelse:\n    x = Box()\nx.open()", BOX),
    "other branch": ("x = Box()\nif opaque:\n    x = Crate()\nelse:\n    x.open()", BOX),
    "constant condition": ("flag = False\nx = Box() if flag else Crate()\nx.open()", CRATE),
    "returning branch": ("x = Box()\nif opaque:\n    x = Crate()\n    return\nx.open()", BOX),
    "raising branch": ("x = Box()\nif opaque:\n    x = Crate()\n    raise ValueError\nx.open()", BOX),
    "isinstance": ("x = opaque()\nif isinstance(x, Box):\n    x.open()", BOX),
    "isinstance else": (
        "x = Box() if opaque else Crate()\nif isinstance(x, Box):\n    pass\nelse:\n    x.open()",
        CRATE,
    ),
    "isinstance guard": ("x = opaque()\nif not isinstance(x, Crate):\n    return\nx.open()", CRATE),
    "isinstance assert": ("x = opaque()\nassert isinstance(x, Box)\nx.open()", BOX),
    "isinstance and": ("x = opaque()\nisinstance(x, Box) and x.open()", BOX),
    "is None": ("x = None\nif x is None:\n    x = Crate()\nx.open()", CRATE),
    "or default": ("(None or Box()).open()", BOX),
    "finally": ("try:\n    x = Box()\nfinally:\n    x = Crate()\nx.open()", CRATE),
}
LOOPS = {
    "list": ("for x in [Box(), Box()]:\n    x.open()", BOX),
    "pairs": ("for x, y in [(Box(), Crate())]:\n    y.open()", CRATE),
    "loop-carried": ("x = None\nwhile opaque:\n    if x is not None:\n        x.open()\n    x = Box()", BOX),
    "break": ("while True:\n    x = Crate()\n    break\nx.open()", CRATE),
    "continue": ("for x in [Box(), Crate()]:\n    if isinstance(x, Box):\n        continue\n    x.open()", CRATE),
    "comprehension": ("[x.open() for x in [Crate()]]", CRATE),
    "comprehension filter": ("[x.open() for x in opaque if isinstance(x, Box)]", BOX),
    "comprehension scope": ("x = Box()\n[x for x in [Crate()]]\nx.open()", BOX),
    "__iter__": ("for x in Crate():\n    x.open()", BOX),
    "generator": ("def f():\n    yield Crate()\nfor x in f():\n    x.open()", CRATE),
    "yield from": ("def f():\n    yield from [Box()]\nfor x in f():\n    x.open()", BOX),
}
CALLS = {
    "return value": ("def f():\n    return Box()\nf().open()", BOX),
    "library body": ("factory.from_body().open()", CRATE),
    "positional": ("def f(x, y):\n    y.open()\nf(Box(), Crate())", CRATE),
    "keyword": ("def f(x, y):\n    y.open()\nf(y=Box(), x=Crate())", BOX),
    "default": ("def f(x=Crate()):\n    return x\nf().open()", CRATE),
    "overridden default": ("def f(x=Crate()):\n    return x\nf(Box()).open()", BOX),
    "*args": ("def f(*args):\n    return args[1]\nf(Box(), Crate()).open()", CRATE),
    "**kwargs": ("def f(**kwargs):\n    return kwargs['b']\nf(a=Crate(), b=Box()).open()", BOX),
    "unpacked arguments": ("def f(x, y):\n    return y\nf(*(Box(), Crate())).open()", CRATE),
    "call sensitivity": ("def f(x):\n    return x\nf(Box())\nf(Crate()).open()", CRATE),
    "callback": ("def f(g):\n    g(Box())\nf(lambda x: x.open())", BOX),
    "__call__": ("Crate()().open()", BOX),
    "operator": ("(Crate() + 1).open()", BOX),
}
CLOSURES = {
    "captured variable": ("x = Box()\ndef f():\n    return x\nf().open()", BOX),
    "late binding": ("x = Box()\nf = lambda: x\nx = Crate()\nf().open()", CRATE),
    "shadowing parameter": ("x = Box()\ndef f(x):\n    return x\nf(Crate()).open()", CRATE),
    "local assignment": ("x = Box()\ndef f():\n    x = Crate()\nf()\nx.open()", BOX),
    "factory": ("def f(x):\n    return lambda: x\na, b = f(Box()), f(Crate())\na().open()", BOX),
}
CLASSES = {
    "library subclass": ("torch.SmallBox().open()", BOX),
    "local subclass": ("class A(Box): pass\nA().open()", BOX),
    "override": ("class A(Box):\n    def open(self): pass\nA().open()", "test.A.open"),
    "base order": ("class A(Crate, Box): pass\nA().open()", CRATE),
    "diamond": (
        "class A(Box): pass\nclass B(Box):\n    def open(self): pass\nclass C(A, B): pass\nC().open()",
        "test.B.open",
    ),
    "super": ("class A(Crate):\n    def open(self):\n        super().open()", CRATE),
    "unbound method": ("Crate.open(opaque)", CRATE),
    "returned self": ("Box().clone().open()", BOX),
    "classmethod": ("class A(Box):\n    def open(self): pass\nA.create().open()", "test.A.open"),
    "staticmethod": ("Box.create_crate().open()", CRATE),
    "library field": ("Crate().content.open()", BOX),
    "constructor argument": ("class A:\n    def __init__(self, x):\n        self.x = x\nA(Crate()).x.open()", CRATE),
    "class attribute": ("class A:\n    x = Box()\nA().x.open()", BOX),
}
PROPERTIES = {
    "library": ("Box().crate.open()", CRATE),
    "inherited": ("torch.SmallBox().crate.content.open()", BOX),
    "with setter": (
        "class A:\n    @property\n    def x(self): return Box()\n"
        "    @x.setter\n    def x(self, value): pass\nA().x.open()",
        BOX,
    ),
    "cached": ("class A:\n    @functools.cached_property\n    def x(self): return Crate()\nA().x.open()", CRATE),
}
CONTAINERS = {
    "tuple index": ("(Box(), Crate())[1].open()", CRATE),
    "negative index": ("[Crate(), Box()][-1].open()", BOX),
    "slice": ("[Box(), Box()][1:][0].open()", BOX),
    "concatenation": ("([] + [Crate()])[0].open()", CRATE),
    "append": ("x = []\nx.append(Box())\nx[0].open()", BOX),
    "extend and pop": ("x = []\nx.extend([Crate()])\nx.pop().open()", CRATE),
    "set": ("for x in {Box()}:\n    x.open()", BOX),
    "dict key": ("{'a': Box(), 'b': Crate()}['b'].open()", CRATE),
    "dict get": ("{'a': Box(), 'b': Crate()}.get('a').open()", BOX),
    "dict store": ("x = {}\nx['a'] = Crate()\nx['a'].open()", CRATE),
    "dict iteration": ("for key in {Box(): Crate()}:\n    key.open()", BOX),
    "dict items": ("for key, value in {Box(): Crate()}.items():\n    value.open()", CRATE),
    "dict comprehension": ("{key: Box() for key in opaque}[opaque].open()", BOX),
    "__getitem__": ("Crate()[0].open()", BOX),
}
DECORATORS = {
    "identity": ("def d(g):\n    return g\n@d\ndef f():\n    return Box()\nf().open()", BOX),
    "wraps": (
        "def d(g):\n    @functools.wraps(g)\n    def w(*args):\n        return g(*args)\n    return w\n"
        "@d\ndef f(x):\n    return x\nf(Crate()).open()",
        CRATE,
    ),
    "lru_cache": ("@functools.lru_cache(None)\ndef f():\n    return Box()\nf().open()", BOX),
    "contextmanager": ("@contextlib.contextmanager\ndef f():\n    yield Crate()\nwith f() as x:\n    x.open()", CRATE),
    "dataclass": ("@dataclasses.dataclass\nclass A:\n    x: Box\n    y: Crate\nA(Box(), Crate()).y.open()", CRATE),
}
ANNOTATIONS = {
    "class": ("factory.from_class().open()", BOX),
    "forward reference": ("factory.from_string().open()", CRATE),
    "TYPE_CHECKING import": ("factory.from_typing_only().open()", CRATE),
    "Optional": ("factory.from_optional().open()", BOX),
    "union operator": ("factory.from_union_operator().open()", BOX),
    "list": ("factory.from_list()[0].open()", BOX),
    "alias": ("factory.from_alias()[0].open()", BOX),
    "tuple": ("factory.from_tuple()[1].open()", CRATE),
    "variadic tuple": ("factory.from_variadic_tuple()[5].open()", CRATE),
    "dict": ("factory.from_dict()[opaque].open()", CRATE),
    "iterator": ("next(factory.from_iterator()).open()", CRATE),
    "TypeVar": ("factory.from_type_variable(Crate()).open()", CRATE),
    "Self": ("factory.Builder().reset().open()", BOX),
    "Any with readable body": ("factory.from_any_with_body().open()", CRATE),
    "field": ("factory.Builder().label.open()", CRATE),
    "parameter": ("def f(x: Crate):\n    x.open()", CRATE),
    "variable": ("x: Box = opaque()\nx.open()", BOX),
    "stub": ("from torch import native\nnative.load().open()", CRATE),
}
IMPORTS = {
    "package attribute": ("torch.Crate().open()", CRATE),
    "defining module": ("import torch.boxes\ntorch.boxes.Box().open()", BOX),
    "module alias": ("import torch.boxes as b\nb.Crate().open()", CRATE),
    "shadowing alias": ("from torch.boxes import Crate as Box\nBox().open()", CRATE),
    "relative re-export": ("from torch.nested import Renamed\nRenamed().open()", CRATE),
    "star re-export": ("torch.StarBox().open()", BOX),
    "module variable": ("factory.DEFAULT.open()", CRATE),
    "stdlib function": ("import os\nos.open('a', 0)", "os.open"),
}
STDLIB_MODELS = {
    "deepcopy": ("copy.deepcopy(Box()).open()", BOX),
    "cast": ("typing.cast(typing.Any, Crate()).open()", CRATE),
    "getattr": ("getattr(Box(), 'crate').open()", CRATE),
    "type": ("type(Crate())().open()", CRATE),
    "partial": ("functools.partial(lambda x, y: y, Box())(Crate()).open()", CRATE),
    "weakref": ("weakref.ref(Box())().open()", BOX),
    "enumerate": ("for index, x in enumerate([Box()]):\n    x.open()", BOX),
    "zip": ("for x, y in zip([Box()], [Crate()]):\n    y.open()", CRATE),
    "product": ("for x, y in itertools.product([Box()], [Crate()]):\n    x.open()", BOX),
    "chain": ("for x in itertools.chain.from_iterable([[Crate()]]):\n    x.open()", CRATE),
    "combinations": ("for x, y in itertools.combinations([Box()], 2):\n    y.open()", BOX),
    "map": ("next(map(lambda x: x.crate, [Box()])).open()", CRATE),
    "filter": ("list(filter(lambda x: x.open(), [Crate()]))", CRATE),
    "sorted": ("sorted(reversed([Box()]))[0].open()", BOX),
    "max": ("max([Crate()]).open()", CRATE),
    "choice": ("random.choice([Box()]).open()", BOX),
    "deque": ("collections.deque([Crate()]).popleft().open()", CRATE),
    "dict keywords": ("dict(a=Box(), b=Crate())['b'].open()", CRATE),
    "defaultdict": ("collections.defaultdict(Box)[opaque].open()", BOX),
    "namedtuple": ("P = collections.namedtuple('P', 'x y')\nP(Box(), Crate()).y.open()", CRATE),
}
UNKNOWN_RECEIVERS = {
    "undefined name": "opaque().open()",
    "rebinding": "x = Box()\nx = opaque()\nx.open()",
    "one unknown branch": "x = Crate() if opaque else opaque()\nx.open()",
    "after narrowing": "x = opaque()\nif isinstance(x, Crate):\n    pass\nx.open()",
    "failed narrowing": "x = opaque()\nif not isinstance(x, Crate):\n    x.open()",
    "uncalled function": "def f(x):\n    x.open()",
    "third-party call": "import third_party\nthird_party.wrap(Box()).open()",
    "pickle": "import pickle\npickle.loads(pickle.dumps(Box())).open()",
    "eval": "eval('Box()').open()",
    "dynamic getattr": "getattr(Box(), opaque).open()",
    "unknown base": "class A(opaque): pass\nA().open()",
    "__getattr__": "class A:\n    def __getattr__(self, name): return opaque\nA().open()",
    "Any": "factory.from_any().open()",
    "name outside __all__": "torch.Unexported().open()",
    "import cycle": "from torch.cycle_a import Missing\nMissing().open()",
    "infinite recursion": "def f():\n    return f()\nf().open()",
}
AMBIGUOUS_RECEIVERS = {
    "unknown index": "[Box(), Crate()][opaque].open()",
    "unknown key": "{'a': Box(), 'b': Crate()}[opaque].open()",
    "random choice": "random.choice([Box(), Crate()]).open()",
    "Union": "factory.from_union().open()",
}
MULTIPLE_RECEIVERS = {
    "loop": "for x in (Box(), Crate()):\n    x.open()",
    "loop over classes": "for cls in (Box, Crate):\n    cls().open()",
    "two calls": "def f(x):\n    x.open()\nf(Box())\nf(Crate())",
}
RESOLVED_CASES = {
    f"{group}: {name}": case
    for group, cases in {
        "assignment": ASSIGNMENTS,
        "branch": BRANCHES,
        "loop": LOOPS,
        "call": CALLS,
        "closure": CLOSURES,
        "class": CLASSES,
        "property": PROPERTIES,
        "container": CONTAINERS,
        "decorator": DECORATORS,
        "annotation": ANNOTATIONS,
        "import": IMPORTS,
        "stdlib": STDLIB_MODELS,
    }.items()
    for name, case in cases.items()
}


@pytest.mark.parametrize(("snippet", "expected_target"), RESOLVED_CASES.values(), ids=RESOLVED_CASES)
def test_inference_resolves_single_target(infer_site, snippet, expected_target):
    site = infer_site(snippet)
    assert site.resolves_to == (expected_target,)
    assert site.verdict == ("accepted" if expected_target == BOX else "excluded")


@pytest.mark.parametrize("snippet", MULTIPLE_RECEIVERS.values(), ids=MULTIPLE_RECEIVERS)
def test_inference_resolves_every_target_that_is_reached(infer_site, snippet):
    site = infer_site(snippet)
    assert site.resolves_to == (BOX, CRATE)
    assert site.verdict == "accepted"


@pytest.mark.parametrize("snippet", AMBIGUOUS_RECEIVERS.values(), ids=AMBIGUOUS_RECEIVERS)
def test_inference_reports_alternatives_as_ambiguous(infer_site, snippet):
    site = infer_site(snippet)
    assert site.resolves_to == (BOX, CRATE)
    assert site.reason == "ambiguous"


@pytest.mark.parametrize("snippet", UNKNOWN_RECEIVERS.values(), ids=UNKNOWN_RECEIVERS)
def test_inference_keeps_receiver_unknown(infer_site, snippet):
    site = infer_site(snippet)
    assert site.verdict == "unconfirmed"
    assert site.reason == "unknown_receiver"


def test_inference_follows_nonlocal_assignment(infer_site):
    site = infer_site("x = Box()\ndef f():\n    nonlocal x\n    x = Crate()\nf()\nx.open()")
    assert site.verdict == "unconfirmed"


def test_field_that_is_first_read_in_unreachable_code_keeps_its_value(infer_site):
    site = infer_site("x = Crate()\nif False:\n    x.content\nx.content.open()")
    assert site.resolves_to == (BOX,)
