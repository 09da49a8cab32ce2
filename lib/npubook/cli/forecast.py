"""`npubook forecast`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from npubook.cli.inspect import RecordFields, print_results
from npubook.cli.options import add_api_options, read_request
from npubook.errors import NpubookError
from npubook.storage.cache.keys import CacheKey, ForecastOutputKey

if TYPE_CHECKING:
    from npubook.workflow.analysis import VersionAnalysis
    from npubook.workspace.fingerprints import Fingerprints


@click.command()
@add_api_options
def forecast(as_json: bool, **options: Any) -> None:
    """Forecast each API's dtypes and limits on A2, A3 and A5 from op-plugin's and CANN's sources.

    A forecast is not NPU evidence. It needs `op_plugin:` and `cann:` in the workspace file.
    """

    def forecast_apis(analysis: VersionAnalysis, apis: list[str]) -> RecordFields:
        """Yield the `forecast` record field of each of `apis`, or only its `source` if it is absent."""
        analysis.inspect_apis([api for api in apis if analysis.analyze_declaration(api).status == "absent"])
        for api in apis:
            result = analysis.forecast_api(api)
            yield {"forecast": result} if result else {"source": analysis.analyze_declaration(api)}

    def build_key(version: str, name: str, api: str, inputs: Fingerprints) -> CacheKey:
        """Return the cache key of the output, which covers the sources of torch, torch_npu, op-plugin and CANN."""
        return ForecastOutputKey(version, name, api, inputs.torch_source, inputs.environment, inputs.torch_npu_source)

    request = read_request(**options)
    if not request.workspace.settings.op_plugin:
        raise NpubookError("no source to forecast from; set `op_plugin:` and `cann:`, or run `npubook init --clone`")
    print_results(request, as_json, forecast_apis, build_key)
    request.exit_command()
