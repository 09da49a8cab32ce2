"""Emptying the tests of an upstream file that will not run."""

import ast

from hypothesis import given, settings
from hypothesis import strategies as st

from npubook.runtime.instrumentation.pruning import prune_tests

DECORATORS = ("", "    @skip\n", "    @dtypes(\n        1,\n    )\n    # note\n    @skip\n", "    @dtypes(\n    a)\n")
BODIES = (
    "        pass\n",
    '        code = """\ndef run():\n    def test_inner(self):\n"""\n',
    "        a = '\"\"\"'  # it's\n# comment\n\n        b = 1\n",
    "        a = [\n    1,\n]\n",
)
SEPARATORS = (
    "",
    "    size = 1\n",
    "    (a, b) = 1, 2\n",
    '"""Text."""\nclass Other:\n',
    "if a:\n    b = 1\nclass C:\n",
)


def list_other_statements(tree):
    """Return the dumps, with positions, of the statements of `tree` and its classes, except for the unused tests."""
    statements = [item for node in tree.body for item in (node.body if isinstance(node, ast.ClassDef) else [node])]
    return [
        (node.name, node.lineno) if "unused" in getattr(node, "name", "") else ast.dump(node, include_attributes=True)
        for node in statements
    ]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(*map(st.sampled_from, (DECORATORS, ("kept", "unused"), BODIES, SEPARATORS))), max_size=4))
def test_pruning_changes_only_unused_tests(methods):
    text = "class T:\n    size = 0\n"
    for index, (decorators, name, body, separator) in enumerate(methods):
        text += f"{decorators}    def test_{name}_{index}(self):\n{body}{separator}"
    text += "    size = 2\n"
    tree = prune_tests(text, [f"test_kept_{index}" for index in range(len(methods))])
    assert list_other_statements(tree) == list_other_statements(ast.parse(text))


def test_pruning_empties_test_unless_it_is_referenced():
    text = "class T:\n" + "".join(
        f"    @skip\n    def test_{name}(self):\n        {body}\n"
        for name, body in (("a", "self.test_b()"), ("b", "run()"), ("c", "run()"))
    )
    methods = prune_tests(text, ["test_a"]).body[0].body
    assert [(len(node.decorator_list), ast.unparse(node.body)) for node in methods] == [
        (1, "self.test_b()"),
        (1, "run()"),
        (0, "pass"),
    ]


def test_pruning_keeps_test_whose_variant_is_referenced():
    text = "class T:\n    @parametrize\n    def test_a(self):\n        run()\n\nexpectedFailure(T.test_a_case_1)\n"
    assert ast.dump(prune_tests(text, [])) == ast.dump(ast.parse(text))
