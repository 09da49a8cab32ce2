"""Compare the speed of a cold-cache survey of all documented APIs with three `git grep` commands per API.

python benchmarks/survey.py WORKSPACE VERSION [SAMPLE]

With SAMPLE, `git grep` is timed on that many random APIs and scaled to all.
"""

import random
import sys
import tempfile
import time

from timing import NPUBOOK, list_documented_apis, measure_command

from npubook.search.grep import build_grep_patterns
from npubook.workflow.analysis import VersionAnalysis
from npubook.workspace import git
from npubook.workspace.versions import Workspace


def main(config: str, version_name: str, sample_size: str | None = None) -> None:
    """Time the survey and the `git grep` commands, and print both with their ratio."""
    version = Workspace(config).select_single_version(version_name)
    names = list_documented_apis(config, version.name)
    with tempfile.TemporaryDirectory() as temp_directory:
        arguments = ["--config", config, "--version", version.name, "--out", f"{temp_directory}/out"]
        survey_usage = measure_command(
            [*NPUBOOK, "campaign", "--survey", "--documented", *arguments], NPUBOOK_CACHE=f"{temp_directory}/cache"
        )
    analysis, sampled_apis = VersionAnalysis(version), random.Random(1).sample(names, int(sample_size or len(names)))
    queries = [
        patterns for api in sampled_apis for patterns in build_grep_patterns(api, analysis.analyze_declaration(api))
    ]
    start_time = time.perf_counter()
    for patterns in queries:
        git.run_command(version.tests.root, *version.tests.build_grep_arguments(patterns))
    grep_seconds = (time.perf_counter() - start_time) * len(names) / len(sampled_apis)
    ratio = grep_seconds / survey_usage.wall_seconds
    print(f"survey of {len(names)} APIs: {survey_usage}; git grep: {grep_seconds:.0f} s ({ratio:.1f} times as long)")


if __name__ == "__main__":
    main(*sys.argv[1:])
