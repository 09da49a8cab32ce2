"""`npubook run` when the patch search exceeds `patch_seconds`."""

from support import UPSTREAM_TEST, run_npubook


def test_patch_search_timeout_is_reported_and_not_cached(create_suite_config, rehearsal_device, tmp_path):
    config = create_suite_config({"test_neg.py": UPSTREAM_TEST}, confirm_seconds=0, patch_seconds=0.01)
    (record,) = run_npubook("run", "--config", config, "--json", "Tensor.neg", cwd=tmp_path).records
    assert record["patch"]["timed_out"]
    assert record["patch"]["obstacle"] == "timeout"
    issue_path = tmp_path / "outputs" / record["plan"]["issue"]
    assert "该 patch 尚未经运行验证" in issue_path.read_text(encoding="utf-8")
    assert list(tmp_path.glob("outputs/*/v2.7.1/.done")) == []
