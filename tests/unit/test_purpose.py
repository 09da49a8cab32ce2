"""The purpose of an undocumented API, from its comments and related definitions in a small source tree."""

import ast
import textwrap

import pytest

from npu_workspace_helpers import TORCH_FILES
from npubook.model.record import Record
from npubook.report.templating import Renderer
from npubook.source.explanation.steps import list_steps
from npubook.workflow.analysis import VersionAnalysis
from npubook.workspace.versions import Workspace
from support import commit_files, write_workspace

TABLES_MODULE = '''
from typing import Union

Cell = Union[int, str]
UnusedAlias = Union[int, float]

"""Marks the end of the rows of a table."""

class EndOfRows:
    pass

class RowError(ValueError):
    pass

class Index:
    def find(self, key):
        """Return the position of a key.

        Args:
            key: the value to search for
        """
        if key is None:
            raise KeyError("no key")
        return 0

class Table:
    first: Cell

    def __init__(self):
        self.index = Index()

    def locate(self, name):
        return self.index.find(name)

    def insert(self, row):
        self.rows[self.index.find(row)] = row

    def set_style(self, style):
        self._style = style

    def fill(self, value):
        self.write(value)
        return self

    def render(self):
        return self._style

def _parse_rows(text):
    rows = text.split()
    if not rows:
        raise RowError
    return list(map(int, rows))

def load_table(text):
    """Load the rows of a table."""
    return _parse_rows(text)

def _merge_rows(rows):
    # Rows are merged from left to right.

    merged = sum(rows)
    return abs(merged)

def _trim_rows(rows):
    # This function removes the empty rows.
    return filter(None, rows)

class Base:
    """Base class of all components."""

class Printer(Base): ...

def _sort_rows(rows):
    # The first row is the header, so skip it.
    body = rows[1:]
    return sorted(body)

def _count_cells(rows):
    count = len(rows)
    return count * 2

def save_table(rows):
    """Write a table to the disk."""
    return _count_cells(rows)

def _clear_rows(rows, cache):
    for row in rows:
        row.clear()
    del cache[0]

def shadow_name(_sort_rows):
    """Call the function that is passed."""
    return _sort_rows([])
'''
HELPER_MODULE = """
"Helpers that fill tables."

def _lock_rows(table):
    return acquire(table.lock)

def _update_rows(table):
    # Keep other threads from changing the rows.
    _lock_rows(table)

def _count_rows(table):
    for row in table:
        print(row)

def _fill_rows(rows):
    filled = rows * 2
    return tuple(filled)
"""
CALLER_MODULE = '''
import torch.fillers

def pad_table(rows):
    """Pad a table with further rows.

    Args:
        rows: the rows to repeat. Defaults to all.
    """
    return torch.fillers._fill_rows(rows)
'''
ROLES_MODULE = '''
import abc
from dataclasses import dataclass

class Kind(type): ...

class Shape(metaclass=Kind): ...

@dataclass
class Order:
    amount: int

@dataclass
class Receipt:
    amount: int

def place_order(amount) -> Order:
    """Create an order for an amount."""

def ship(order: Order):
    """Send `order` to the customer."""

def pay(cart):
    cart.receipt = Receipt(1)

class Sink:
    @abc.abstractmethod
    def emit(self, line): ...

class ConsoleSink(Sink):
    def emit(self, line):
        print(line)

class Box:
    def __reduce__(self):
        return _restore, ()

    def unwrap(self):
        return self

    def solve(self):
        from torch.removed import solve

        return solve(self)

class Crate:
    def unwrap(self):
        warn_removal()
        return self._box

def _restore():
    for item in items:
        item.load()

def get_full_name(function):
    for parent in function.parents:
        name = parent.name
    return name

def get_weather(city):
    for item in city:
        result = item
    return result

def is_leaf_node(node):
    for child in node:
        return child

@register_meta([aten.scale.default, aten.scale.out])
def meta_scale(x):
    return x
'''


@pytest.fixture(scope="module")
def create_record(tmp_path_factory):
    root = tmp_path_factory.mktemp("purpose")
    files = {
        "torch/tables.py": TABLES_MODULE,
        "torch/fillers.py": HELPER_MODULE,
        "torch/padding.py": CALLER_MODULE,
        "torch/roles.py": ROLES_MODULE,
        "torch/removed.py": "def solve(x):\n    raise RuntimeError('removed')",
    }
    commit_files(root / "pytorch", {**TORCH_FILES, **files}, tag="v1.0.0")
    workspace = Workspace(write_workspace(root, pytorch="pytorch", versions={"v1.0.0": {}}))
    analysis = VersionAnalysis(workspace.get_version("v1.0.0"))
    return lambda api: Record(api=api, asked=api, version="v1.0.0", source=analysis.analyze_source(api))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("tables.Cell", "PyTorch 在类型标注中用到它，如字段 `Table.first`。"),
        ("tables.EndOfRows", "源码注释为“Marks the end of the rows of a table”。"),
        ("tables.RowError", "它是异常类型，继承自 `ValueError`。PyTorch 中抛出它的代码包括 `_parse_rows`。"),
        ("tables.Table.locate", "它调用 `Index.find`，后者的官方说明为“Return the position of a key”。"),
        ("tables._parse_rows", "`load_table` 调用它并返回其结果，该接口的官方说明为“Load the rows of a table”。"),
        ("tables._merge_rows", "源码注释为“Rows are merged from left to right”。"),
        ("tables._trim_rows", "源码注释为“This function removes the empty rows”。"),
        ("tables._clear_rows", "它用于清空 `rows`。"),
        ("fillers._fill_rows", "`torch.padding.pad_table` 调用它并返回其结果"),
        ("roles.Kind", "它是 `Shape` 的元类"),
        ("roles.Order", "`place_order` 返回它的实例，该接口的官方说明为“Create an order for an amount”。`ship` 以参数"),
        ("roles.Box.solve", "它只调用 `solve`，后者总是抛出 `RuntimeError`（`removed`）。"),
        ("roles.Box.unwrap", "它会返回对象自身（`self`）。"),
        ("roles._restore", "它是反序列化时重建对象的函数，由 `Box.__reduce__` 提供给 pickle。"),
        ("roles.get_full_name", "它用于根据 `function` 获取 full name。"),
        ("roles.meta_scale", "它是算子 `aten.scale.default`、`aten.scale.out` 的 meta 函数"),
    ],
)
def test_purpose_is_derived(create_record, name, expected):
    record = create_record(f"torch.{name}")
    assert expected in Renderer().get_macros("purpose").render_purpose(record)
    assert not record.source.needs_description


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("tables._sort_rows", "它会令 `body` 为 `rows[1:]`，再返回 `sorted(body)`。"),
        ("roles.Sink.emit", "子类的实现 `ConsoleSink.emit` 的行为：把 `line` 打印到标准输出。"),
        ("roles.ConsoleSink", "它是 `Sink` 的子类。`emit` 的行为：把 `line` 打印到标准输出。"),
    ],
)
def test_restated_code_still_needs_a_description(create_record, name, expected):
    record = create_record(f"torch.{name}")
    assert expected in Renderer().get_macros("purpose").render_purpose(record)
    assert record.source.needs_description


@pytest.mark.parametrize(
    "name", ["tables.UnusedAlias", "tables.Printer", "roles.Receipt", "roles.get_weather", "roles.is_leaf_node"]
)
def test_purpose_is_left_to_the_author_if_only_the_name_or_the_fields_show_it(create_record, name):
    assert create_record(f"torch.{name}").source.needs_description


@pytest.mark.parametrize("name", ["_sort_rows", "_count_cells"])
def test_docstring_of_an_unrelated_caller_is_not_quoted(create_record, name):
    relations = create_record(f"torch.tables.{name}").source.explanation.relations
    assert not any(relation.summary for relation in relations)


def test_only_creator_of_a_class_is_given_with_its_use_of_the_instance(create_record):
    text = Renderer().get_macros("purpose").render_purpose(create_record("torch.roles.Receipt"))
    assert text.strip().endswith("创建其实例的代码包括 `pay`（`cart.receipt = Receipt(1)`）。")


def test_parameter_has_the_description_of_the_caller_that_forwards_it(create_record):
    text = Renderer().get_macros("explanation").render_parameters(create_record("torch.fillers._fill_rows"))
    assert "| 来自 `torch.padding.pad_table` 的同名参数：“the rows to repeat.” |" in text


def test_namesake_is_given_with_its_behavior(create_record):
    text = Renderer().get_macros("purpose").render_namesakes(create_record("torch.roles.Box.unwrap"))
    assert text.strip().endswith("是另一个 API，其行为：调用 `warn_removal()`，再返回 `self._box`。")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("if x:\n return 1\nelse:\n g(x)\n return 2", "`x` 为真时返回 `1`；否则调用 `g(x)`，再返回 `2`"),
        ("if x:\n x = 1\nreturn x", "`x` 为真时令 `x` 为 `1`；随后返回 `x`"),
        ("if x:\n a.b = 1\nelse:\n del a.b", "`x` 为真时把 `a.b` 设为 `1`；否则执行 `del a.b`"),
        ("log.debug(x)", "不执行任何操作"),
        ("if x:\n if y:\n  return 1", None),
        ("with lock:\n g(x)", None),
        ("raise NotImplementedError", None),
        ("g(x)\n" * 6, None),
    ],
)
def test_steps_state_the_whole_body_or_nothing(body, expected):
    steps = list_steps(ast.parse("def f(x):\n" + textwrap.indent(body, " ")).body[0])
    assert (steps if steps is None else Renderer().get_macros("steps").join_steps(steps)) == expected


def test_setter_names_the_readers_of_its_state(create_record):
    text = Renderer().get_macros("purpose").render_purpose(create_record("torch.tables.Table.set_style"))
    assert text.strip().endswith("用到 `self._style` 的代码包括 `Table.render`。")


def test_comment_above_a_call_is_quoted(create_record):
    record = create_record("torch.fillers._lock_rows")
    text = Renderer().get_macros("purpose").render_purpose(record)
    assert "`_update_rows` 中调用处的注释为“Keep other threads from changing the rows”。" in text
    assert not record.source.needs_description


def test_undocumented_function_quotes_the_docstring_of_its_module(create_record):
    text = Renderer().get_macros("purpose").render_purpose(create_record("torch.fillers._count_rows"))
    assert text.strip().endswith("所在模块的官方说明为“Helpers that fill tables”。")


def test_description_in_a_callee_is_not_used_for_a_value_with_other_uses(create_record):
    assert create_record("torch.tables.Table.insert").source.explanation.parameters[0].description is None


def test_method_of_an_attribute_gives_descriptions_and_errors(create_record):
    explanation = create_record("torch.tables.Table.locate").source.explanation
    assert explanation.parameters[0].description == "the value to search for"
    assert [(error.callee, error.message) for error in explanation.main_errors] == [("Index.find", "no key")]
