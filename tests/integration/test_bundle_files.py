"""The files that a bundle needs for a real upstream test."""

from npubook.verify.bundle import collect_required_files


def test_required_files_include_imports_and_expect_files(torch_analysis):
    tests = torch_analysis.version.tests
    files = collect_required_files(
        tests, "test/test_fx.py", tests.read_text("test/test_fx.py"), "TestFX.test_function_back_compat"
    )
    assert {"test/test_fx.py", "test/fx/test_subgraph_rewriter.py"} <= files.keys()
    assert any(name.endswith(".expect") for name in files)
    assert "test/test_torch.py" not in files
