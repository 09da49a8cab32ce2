"""Finding CANN's setup scripts."""

import pytest

from npubook.workspace import discovery
from support import commit_files


@pytest.mark.parametrize(("ascend_home", "toolkit"), [(None, "cann"), ("ascend-toolkit/latest", "ascend-toolkit")])
def test_find_cann_scripts_lists_toolkit_then_libraries(tmp_path, monkeypatch, ascend_home, toolkit):
    names = [f"{directory}/set_env.sh" for directory in (toolkit, "nnal/atb", "nnal/asdsip")]
    commit_files(tmp_path, dict.fromkeys(names, ""))
    monkeypatch.setattr(discovery, "CANN_ROOTS", () if ascend_home else (str(tmp_path),))
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path / ascend_home) if ascend_home else "")
    assert discovery.find_cann_scripts() == [tmp_path / name for name in names]
