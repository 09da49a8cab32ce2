"""`npubook init` and `npubook doctor`."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from npubook.cli.options import EXIT_BAD_INPUT, add_workspace_options, print_error
from npubook.errors import NpubookError

if TYPE_CHECKING:
    from npubook.workspace.discovery import DiscoveryResult

PYTORCH_URL = "https://github.com/pytorch/pytorch.git"
TORCH_NPU_URL = "https://gitcode.com/Ascend/pytorch.git"
OP_PLUGIN_URL = "https://gitcode.com/Ascend/op-plugin.git"
CANN_URL = "https://gitcode.com/cann"
_SOURCE_URL_HELP = "For --clone; empty for none.  [default: {}, if torch_npu is cloned from GitCode]"


@click.command()
@add_workspace_options
@click.option("--search", type=Path, multiple=True, metavar="DIR", help="Search only this directory; repeatable.")
@click.option("--pytorch", type=Path, metavar="DIR", help="Your clone of PyTorch.")
@click.option("--torch-npu", type=Path, metavar="DIR", help="Your clone of Ascend/pytorch.")
@click.option("--notes", type=Path, metavar="DIR", help="The notes directory.  [default: params/notes beside the file]")
@click.option("--create-envs", is_flag=True, help="Download a CPU environment for each --version that has none.")
@click.option("--clone", is_flag=True, help="Shallow-clone PyTorch at each --version, torch_npu, op-plugin and CANN.")
@click.option("--pytorch-url", default=PYTORCH_URL, show_default=True, metavar="URL", help="For --clone.")
@click.option(
    "--torch-npu-url", default=TORCH_NPU_URL, show_default=True, metavar="URL", help="For --clone; empty for none."
)
@click.option("--op-plugin-url", metavar="URL", help=_SOURCE_URL_HELP.format(OP_PLUGIN_URL))
@click.option("--cann-url", metavar="URL", help="The parent of ops-math.git. " + _SOURCE_URL_HELP.format(CANN_URL))
@click.option("--force", is_flag=True, help="Overwrite the workspace file; the old one is kept as NAME.bak.")
def init(config: Path | None, versions: tuple[str, ...], as_json: bool, force: bool, **options: Any) -> None:
    """Write a workspace file from the environments and clones on this machine.

    Nothing is downloaded without --create-envs or --clone. Downloads go to .npubook/ beside the file.
    """
    from npubook.model.names import normalize_version
    from npubook.workspace import discovery, provisioning
    from npubook.workspace.versions import DEFAULT_CONFIG_FILE

    path = (config or Path(DEFAULT_CONFIG_FILE)).expanduser().absolute()
    if path.exists() and not force:
        raise NpubookError(f"{path} exists; edit it, or pass --force to write it again")
    names = list(dict.fromkeys(map(normalize_version, versions)))
    if (options["create_envs"] or options["clone"]) and not names:
        raise NpubookError("say which versions to download, as in --version v2.7.1")
    download_directory = path.parent / ".npubook"
    directories = [*(options["search"] or discovery.list_default_directories()), download_directory]
    resources = discovery.discover_resources(directories, include_system=not options["search"])
    for message in resources.warnings:
        print_error(message)
    pytorch, torch_npu = options["pytorch"], options["torch_npu"]
    resources.pytorch_clone = pytorch.expanduser().absolute() if pytorch else resources.pytorch_clone
    resources.torch_npu_clone = torch_npu.expanduser().absolute() if torch_npu else resources.torch_npu_clone
    if options["create_envs"]:
        provisioning.create_environments(resources, names, download_directory)
    if options["clone"]:
        urls = None if pytorch else options["pytorch_url"], None if torch_npu else options["torch_npu_url"]
        provisioning.create_clones(resources, names, download_directory, *urls)
        _clone_forecast_sources(resources, names, download_directory, options)
    settings = discovery.write_workspace(path, resources, names, options["notes"])
    if as_json:
        click.echo(json.dumps(settings))
    click.echo(f"Wrote {path} with {', '.join(settings['versions'])}. Check it with `npubook doctor`.", err=as_json)


def _clone_forecast_sources(
    resources: DiscoveryResult, names: list[str], directory: Path, options: dict[str, Any]
) -> None:
    """Clone op-plugin for the versions `names`, and CANN's repositories, under `directory`, from the URLs in `options`.

    GitCode is the default only if torch_npu is cloned from there, so that a user of mirrors reaches no other host.
    """
    from npubook.forecast import cann, op_plugin
    from npubook.workspace import provisioning

    uses_gitcode = options["torch_npu_url"] == TORCH_NPU_URL and not options["torch_npu"]
    defaults = {"op_plugin_url": OP_PLUGIN_URL, "cann_url": CANN_URL} if uses_gitcode else {}
    urls = defaults | {name: value for name, value in options.items() if value is not None}
    if url := urls.get("op_plugin_url"):
        provisioning.create_op_plugin_clone(resources, names, directory, url, op_plugin.SPARSE_PATTERNS)
    if url := urls.get("cann_url"):
        provisioning.create_cann_clones(resources, directory, url, cann.SPARSE_PATTERNS)


@click.command()
@add_workspace_options
def doctor(config: Path | None, versions: tuple[str, ...], as_json: bool) -> None:
    """Report for each version what works, what is missing, and the fix.

    The exit code is 2 if a configured resource is broken. One that is not configured is no error.
    """
    from npubook.workflow.doctor import check_workspace
    from npubook.workspace.versions import Workspace

    is_broken = False
    for version_name, diagnostics in check_workspace(Workspace(config), versions):
        is_broken |= any(diagnostic.state == "broken" for diagnostic in diagnostics)
        if as_json:
            click.echo(json.dumps({"version": version_name, "checks": list(map(asdict, diagnostics))}))
            continue
        click.echo(version_name or "workspace")
        for diagnostic in diagnostics:
            fix = f"\n{'fix: ':>24}{diagnostic.fix}" if diagnostic.fix else ""
            click.echo(f"  {diagnostic.state:9}{diagnostic.name:13}{diagnostic.detail}{fix}")
    raise click.exceptions.Exit(EXIT_BAD_INPUT if is_broken else 0)
