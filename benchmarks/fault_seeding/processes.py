"""Maps a function over items in forked processes, so that a crash or a timeout loses only one item."""

import json
import os
import signal
import sys
import traceback


def map_in_forks(function, items, timeout_seconds, is_isolated=False):
    """Yield `(item, function(item))` for each of `items`; the result is None after a crash, exception or timeout.

    Results must be JSON. One child handles consecutive items, and a new one resumes after a lost item or a result
    with a true `is_fatal`. With `is_isolated`, each item gets its own child.
    """
    index = 0
    while index < len(items):
        end_index = index + 1 if is_isolated else len(items)
        read_descriptor, write_descriptor = os.pipe()
        sys.stdout.flush()
        if (process_id := os.fork()) == 0:
            os.close(read_descriptor)
            _run_child(function, items[index:end_index], timeout_seconds, write_descriptor)
        os.close(write_descriptor)
        with os.fdopen(read_descriptor) as pipe:
            for line in pipe:
                yield items[index], json.loads(line)
                index += 1
        if os.waitpid(process_id, 0)[1] and index < end_index:
            yield items[index], None
            index += 1


def _run_child(function, items, timeout_seconds, descriptor):
    """Write the result for each of `items` to `descriptor` as a line of JSON, and exit the process."""
    try:
        with os.fdopen(descriptor, "w", buffering=1) as pipe:
            for item in items:
                signal.alarm(timeout_seconds)
                result = function(item)
                signal.alarm(0)
                print(json.dumps(result), file=pipe)
                if isinstance(result, dict) and result.get("is_fatal"):
                    break
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
