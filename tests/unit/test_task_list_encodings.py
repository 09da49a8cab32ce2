"""The decoding of task lists, and YAML scalars that must stay strings."""

import pytest

from npubook.model.names import normalize_version
from npubook.util.files import decode_bytes
from npubook.workspace.task_lists import read_task_list


@pytest.mark.parametrize(
    "content",
    [
        b"apis: [torch.abs, Tensor.add]\n",
        b"- torch.abs\r\n- Tensor.add\r\n",
        b"torch.abs\nTensor.add\n",
        "apis:\n  - torch.abs  # 注释\n  - Tensor.add\n".encode("utf-8-sig"),
        "apis: [torch.abs, Tensor.add]".encode("utf-16"),
    ],
)
def test_read_task_list_accepts_yaml_layouts_and_encodings(tmp_path, content):
    (tmp_path / "tasks.yaml").write_bytes(content)
    assert read_task_list(tmp_path / "tasks.yaml").apis == ["torch.abs", "Tensor.add"]


def test_read_task_list_keeps_yaml_version_as_string(tmp_path):
    (tmp_path / "tasks.yaml").write_text("versions: [2.10, V2.7.1]")
    assert list(map(normalize_version, read_task_list(tmp_path / "tasks.yaml").versions)) == ["v2.10", "v2.7.1"]


def test_decode_bytes_prefers_utf8_to_gbk():
    assert decode_bytes("torch.Ax和torch.Ax".encode(), "file") == "torch.Ax和torch.Ax"
