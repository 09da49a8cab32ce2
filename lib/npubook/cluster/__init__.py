"""Running a batch on other hosts, through dask.distributed."""

import importlib.util

from npubook.errors import NpubookError

if not importlib.util.find_spec("distributed"):
    raise NpubookError("this needs dask.distributed; install npubook with its extra, as in `pip install '.[cluster]'`")
