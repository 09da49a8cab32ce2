"""The English issue and pull requests of the example APIs."""

import re
import shutil

from npubook import Issue
from npubook.deliver.pull_request_template import load_pull_request_template

CHINESE_PATTERN = re.compile("[\u3000-\u303f\u4e00-\u9fff\uff00-\uffef]")


def test_english_output_has_chinese_only_in_label_and_pull_request_template(torch_config, examples, tmp_path):
    output_directory = shutil.copytree(examples[0], tmp_path / "out")
    template = load_pull_request_template(None, "master").replace("[ ]", "[x]")
    for api, record in examples[1].items():
        issue = Issue(api, torch_config, output_directory, "en")
        text = "\n".join([issue.write(), *issue.pull_requests.values()])
        lines = text.replace(record["plan"]["label"]["wording"], "").replace("[ ]", "[x]").split("\n")
        assert [line for line in lines if CHINESE_PATTERN.search(line) and line not in template] == []
        assert "## 6. Verification" in text
        assert "\ue000" not in text
