"""The parser of torch_npu's support pages, on generated, sample and real pages."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from name_strategies import API_NAMES
from npubook.support_docs.index import SupportDocs
from npubook.support_docs.parser import SupportPage, parse_page_entries
from npubook.workspace.trees import DirectoryTree
from support import ROOT, SHARED, format_docs_entry, needs_shared


@needs_shared
def test_real_pages_parse_completely_and_round_trip():
    directories = (SHARED / "data" / "torch_npu_docs", SHARED / "data" / "older_doc_formats")
    pages = [
        (path, SupportPage.from_bytes(path.read_bytes(), "v", path.name))
        for directory in directories
        for path in directory.rglob("*.md")
    ]
    assert len(pages) > 100
    for path, page in pages:
        assert page.text.encode() == path.read_bytes()
        if section_count := page.text.count("**原生文档**"):
            assert sum(1 for entry in page.parse_entries() if entry.support and entry.link) == section_count, path


@given(
    st.lists(st.tuples(API_NAMES, st.text("✔✘", min_size=3, max_size=3), st.sampled_from(["", "仅支持fp32"]))),
    st.booleans(),
)
def test_parse_page_entries_reads_generated_page(entries, use_crlf):
    page = "# title\n\n" + "".join(format_docs_entry(*entry) for entry in entries)
    parsed_entries = list(parse_page_entries(page.replace("\n", "\r\n") if use_crlf else page, "v1", "page.md"))
    assert [
        (entry.name, "".join("✔" if is_supported else "✘" for is_supported in entry.support.values()), entry.note)
        for entry in parsed_entries
    ] == entries
    lines = page.split("\n")
    for entry in parsed_entries:
        first_line, last_line = entry.lines
        assert lines[first_line - 1] == f"### {entry.name}"
        assert lines[last_line - 1] == "</div>"


@needs_shared
def test_real_docs_have_expected_entry_counts():
    counts = {}
    for entry in SupportDocs(DirectoryTree(SHARED / "data" / "torch_npu_docs")).iter_entries():
        counts[entry.version] = counts.get(entry.version, 0) + bool(entry.support)
    assert counts == {"*": 37, "v2.7.1": 3388, "v2.11.0": 3247, "v2.12.0": 3249, "v2.13.0": 3249}


@needs_shared
@pytest.mark.parametrize("format_number", range(1, 6))
def test_real_pages_in_older_formats_parse(format_number):
    text = (SHARED / "data" / "older_doc_formats" / f"format{format_number}-torch-Storage.md").read_text(
        encoding="utf-8"
    )
    (entry,) = [
        entry for entry in parse_page_entries(text, "v1", "page.md") if entry.name == "torch.UntypedStorage.untyped"
    ]
    assert next(iter(entry.support.values())) is True
    assert entry.support.get("Ascend 950DT") is (None if format_number < 3 else False)


SAMPLE_DIRECTORY = ROOT / "tests" / "samples" / "support_pages"
SAMPLE_APIS = ["torch.Box", "torch.Box.open_lid", "torch.cuda.seal"]
HARDWARE_NAMES = ("Atlas A2 训练系列产品", "Atlas A3 训练系列产品", "Ascend 950DT")
SINGLE_STATUS = [{"*": True}, {"*": True}, {"*": False}]
STATUS_WITH_EXCEPTION = [{"*": True}, {"*": True, "Ascend 950DT": False}, {"*": False}]
STATUS_BY_HARDWARE = [
    dict(zip(HARDWARE_NAMES, marks, strict=True))
    for marks in ((True, True, True), (True, True, False), (False, False, False))
]
TABLE_LINES = [(5, 5), (6, 6), (10, 10)]
# By format number: the expected support and line range of each of SAMPLE_APIS. A class's range includes its members.
SAMPLE_FORMATS = {
    1: (SINGLE_STATUS, TABLE_LINES),  # table
    2: (SINGLE_STATUS, TABLE_LINES),  # table with links
    3: (STATUS_WITH_EXCEPTION, TABLE_LINES),  # table with a hardware exception in the status cell
    4: (STATUS_WITH_EXCEPTION, [(3, 23), (11, 21), (25, 35)]),  # sections with a status line
    5: (STATUS_BY_HARDWARE, [(3, 35), (17, 33), (37, 53)]),  # sections with a table of HTML entities
    6: (STATUS_BY_HARDWARE, [(3, 35), (17, 33), (37, 53)]),  # sections with a table of literal marks
    7: (STATUS_BY_HARDWARE, [(3, 31), (15, 29), (33, 47)]),  # sections with a hardware list
}


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
@pytest.mark.parametrize("format_number", SAMPLE_FORMATS)
def test_sample_page_parses_and_round_trips(format_number, encoding, newline):
    text = (SAMPLE_DIRECTORY / f"format_{format_number}.md").read_text(encoding="utf-8")
    content = text.replace("\n", newline).encode(encoding)
    page = SupportPage.from_bytes(content, "v1.0.0", "boxes.md")
    entries = list(page.parse_entries())
    expected_support, expected_lines = SAMPLE_FORMATS[format_number]
    assert [entry.name for entry in entries] == SAMPLE_APIS
    assert [entry.support for entry in entries] == expected_support
    assert [entry.lines for entry in entries] == expected_lines
    assert [entry.note for entry in entries] == ["", "支持fp32", ""]
    assert [entry.npu_name for entry in entries] == ["", "", "torch_npu.npu.seal"]
    assert [entry.linked_api for entry in entries] == ([None] * 3 if format_number == 1 else SAMPLE_APIS)
    assert page.text.encode() == content


@pytest.mark.parametrize("docs_directory", ["docs/zh/native_apis", "docs/zh/api/native_api"])
def test_support_docs_find_entry_in_each_version_directory(tmp_path, docs_directory):
    for format_number in SAMPLE_FORMATS:
        (version_directory := tmp_path / docs_directory / f"pytorch_1-{format_number}-0").mkdir(parents=True)
        shutil.copy(SAMPLE_DIRECTORY / f"format_{format_number}.md", version_directory / "torch-boxes.md")
    entries = SupportDocs(DirectoryTree(tmp_path)).find_entries(["torch.Box.open_lid"], is_same_api=lambda name: False)
    assert [entry.version for entry in entries] == [f"v1.{format_number}.0" for format_number in SAMPLE_FORMATS]


def test_private_api_table_applies_to_all_versions(tmp_path):
    (docs_directory := tmp_path / "docs/zh/api/native_api").mkdir(parents=True)
    text = "|API名称|是否支持|限制与说明|\n|--|--|--|\n|torch.\\_seal|是<br>暂不支持<term>Ascend 950DT</term>|-|\n"
    (docs_directory / "private_apis.md").write_text(text, encoding="utf-8")
    (entry,) = SupportDocs(DirectoryTree(tmp_path)).iter_entries()
    assert entry.name == "torch._seal"
    assert entry.version == "*"
    assert entry.support == {"*": True, "Ascend 950DT": False}
