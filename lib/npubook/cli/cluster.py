"""`npubook scheduler` and `npubook worker`."""

from pathlib import Path
from typing import Any

import click

from npubook.cli.options import add_workspace_options, build_device_option, tls_option

DEFAULT_ADDRESS = "tcp://127.0.0.1:8786"


@click.command()
@click.argument("address", default=DEFAULT_ADDRESS)
@tls_option
def scheduler(address: str, tls: Path | None) -> None:
    """Dispatch the jobs of `run --scheduler ADDRESS` to workers, until stopped.

    ADDRESS defaults to tcp://127.0.0.1:8786. A non-loopback address must use tls://.
    """
    from npubook.cluster.scheduler import run_scheduler

    run_scheduler(address, tls, lambda bound_address: click.echo(f"Scheduler at {bound_address}"))


@click.command()
@click.argument("address", default=DEFAULT_ADDRESS)
@add_workspace_options
@click.option("--hardware", required=True, metavar="NAME", help="The label that routes jobs here, such as A2 or A5.")
@build_device_option("npu")
@click.option("--devices", default="", metavar="LIST", help="The device IDs, such as 0,1.  [default: all visible]")
@click.option("--jobs", type=click.IntRange(1), metavar="N", help="Concurrent jobs.  [default: one per device]")
@tls_option
def worker(address: str, config: Path | None, versions: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Run the jobs of the scheduler at ADDRESS on this host, with its own workspace file, until stopped.

    The name in --hardware only routes jobs. Each recorded run names the device that it actually used.
    """
    from npubook.cluster.worker import WorkerConfig, run_worker
    from npubook.workspace.versions import Workspace

    workspace, tls = Workspace(config), options.pop("tls")
    worker_config = WorkerConfig(workspace, workspace.select_versions(versions), **options)
    run_worker(worker_config, address, tls, lambda summary: click.echo(f"Worker ready: {summary}", err=as_json))
