"""The C++ lexer, parsers and top-level scan that the readers of op-plugin and CANN share."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npubook.forecast.cann.lowering import LoweringParser
from npubook.forecast.cpp.declarations import parse_parameters, parse_value, scan_declarations
from npubook.forecast.cpp.lexer import locate_tokens, remove_comments, split_tokens
from npubook.forecast.cpp.statements import StatementParser
from npubook.forecast.cpp.syntax import MalformedSourceError
from npubook.forecast.op_plugin.lowering import parse_body

FRAGMENTS = r"""
    ( ) { } [ ] < > ; , . : :: ? = += & * ! ++ " ' \ /* */ // 0 1.5 x é auto int not if else for while do switch case
    default return break throw try catch std::vector<int> f( .size( CHECK_RET( OP_CHECK( [&]
"""
fragment_texts = st.lists(st.sampled_from([*FRAGMENTS.split(), "\n"]), max_size=14).map(" ".join)
OPERATORS = ("||", "&&", "|", "^", "&", "==", "<=", "<<", "+", "*")  # by increasing precedence
operator_trees = st.recursive(
    st.sampled_from("abc"), lambda trees: st.tuples(st.sampled_from(OPERATORS), trees, trees), max_leaves=8
)


def format_node(node):
    """Return `node` in prefix notation."""
    label = node.text if node.kind in ("name", "number", "unary", "binary") else f"{node.kind}:{node.text}".rstrip(":")
    return f"({label} {' '.join(map(format_node, node.children))})" if node.children else label


def format_infix(tree, minimum_precedence=0):
    """Return the operator `tree` as C++, with only the necessary parentheses."""
    if isinstance(tree, str):
        return tree
    precedence = OPERATORS.index(tree[0])
    text = f"{format_infix(tree[1], precedence)} {tree[0]} {format_infix(tree[2], precedence + 1)}"
    return f"({text})" if precedence < minimum_precedence else text


def format_prefix(tree):
    """Return the operator `tree` in prefix notation."""
    return tree if isinstance(tree, str) else f"({' '.join(map(format_prefix, tree))})"


@settings(max_examples=100, derandomize=True, deadline=None)
@given(fragment_texts, st.booleans())
def test_comment_removal_keeps_line_numbers_and_tokens_are_at_their_offsets(text, keep_literals):
    code = remove_comments(text, keep_literals)
    tokens, offsets = locate_tokens(code)
    assert code.count("\n") == text.count("\n")
    assert tokens == split_tokens(code)
    assert all(code.startswith(token, offset) for token, offset in zip(tokens, offsets[:-1], strict=True))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(operator_trees)
def test_binary_operators_round_trip(tree):
    assert format_node(parse_value(format_infix(tree))) == format_prefix(tree)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(fragment_texts)
def test_any_body_is_a_block_or_is_malformed(text):
    body = f"{{ {text} ; }}"
    with contextlib.suppress(MalformedSourceError):
        assert parse_body(body).kind in ("block", "opaque")
    with contextlib.suppress(MalformedSourceError):
        assert LoweringParser(body, lambda name: None).parse_statement().kind == "block"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a = not b or c >> 1;", "(assignment:= a (|| (! b) (>> c 1)))"),
        ("a += (const T*)b;", "(assignment:+= a (+ a (call:static_cast b)))"),
        ("::f<A<B>>(a)->g(b < c)[0];", "(subscript (method:g (call:f a) (< b c)) 0)"),
        ("struct S a{1}, *b;", "(declarations (declaration:a (list 1)) (declaration:b uninitialized))"),
        ("const auto& [a, b] = c;", "(assignment:= (call:std::tie a b) c)"),
        ("for (i = 0; a; f(i)) break;", "(loop:for (assignment:= i 0) a break (block (call:f i)))"),
        ("for (auto& a : b) ;", "(loop:range declaration:a b block block)"),
        ("if (a) do f(); while (0); else return;", "(if:a a (loop:do block 0 call:f block) return)"),
        ("switch (a) { case 1: break; default: throw b; }", "(switch:a a (case:1 1) break default (throw b))"),
        ("{ a @ b; return; }", "(block (opaque:a @ b ; a b) return)"),
    ],
)
def test_statement_has_the_expected_tree(text, expected):
    assert format_node(StatementParser(text).parse_statement()) == expected


def test_parameters_have_names_types_and_defaults():
    parameters = parse_parameters("std::map<int, T>& a, int[2] b, int c[2], float, T d = f(1, 2), T e = @")
    assert [(name, type_name, default and format_node(default)) for name, type_name, default in parameters] == [
        ("a", "std::map < int , T > &", None),
        ("b", "int [ 2 ]", None),
        ("c", "int [ 2 ]", None),
        ("", "float", None),
        ("d", "T", "(call:f 1 2)"),
        ("e", "T", "unknown"),
    ]
    assert parse_parameters("void") == ()


def test_scan_separates_initializers_from_bodies():
    code = 'namespace n { T a = {1}; template <int N = 1> T f() {"}";} T operator==(T) {b;} } T g() {c;}'
    assert [
        (namespace, header.strip(), code[start:end]) for namespace, header, start, end in scan_declarations(code)
    ] == [
        ("n", "T a = {1}", ""),
        ("n", "template <int N = 1> T f()", '{"}";}'),
        ("n", "T operator==(T)", "{b;}"),
        ("", "T g()", "{c;}"),
    ]


@pytest.mark.parametrize("code", ["T f() {", "}", "namespace n {"])
def test_scan_rejects_unbalanced_braces(code):
    with pytest.raises(MalformedSourceError):
        list(scan_declarations(code))
