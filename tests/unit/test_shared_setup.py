"""The extraction of repeated setup from generated tests."""

from npubook.runtime.testgen.shared_setup import extract_shared_setup

SETUP = (f"graph = build_graph({'1, ' * 30})", f"node = find_node(graph, {'2, ' * 30})", "unused = node.prev")


def test_repeated_setup_becomes_helper_that_returns_used_variables():
    bodies = {"test_a": (*SETUP, "", "check(graph, node)"), "test_b": (*SETUP, "x = 1", "", "check(node, x)")}
    assert extract_shared_setup(bodies) == {
        "make_inputs": (*SETUP, "return graph, node"),
        "test_a": ("graph, node = self.make_inputs()", "", "check(graph, node)"),
        "test_b": ("_, node = self.make_inputs()", "x = 1", "", "check(node, x)"),
    }


def test_short_or_unshared_setup_stays_inline():
    bodies = dict.fromkeys(("test_a", "test_b"), ("x = 1", "y = 2", "", "check(x, y)"))
    bodies["test_c"] = (*SETUP, "", "check(node)")
    assert extract_shared_setup(bodies) == bodies
