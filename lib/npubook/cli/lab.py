"""`npubook lab`."""

import importlib.util
import secrets
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from npubook.cli.options import add_workspace_options, build_device_option, out_option, read_request
from npubook.errors import NpubookError


@click.command()
@click.argument("name", required=False, metavar="[API]")
@add_workspace_options
@out_option
@build_device_option("auto")
@click.option("--port", type=click.IntRange(0, 65535), default=8888, show_default=True, help="The first port to try.")
@click.option("--no-browser", is_flag=True, help="Only print the URL, for example for an SSH tunnel.")
def lab(name: str | None, config: Path | None, versions: tuple[str, ...], device: str, **options: Any) -> None:
    """Open JupyterLab on the output directory, and on an API's workbook in the first version.

    The workbook is your own copy of the investigation notebook, which no run replaces. The server listens on loopback
    and requires the token in the URL that it prints.
    """
    from npubook.batch import disable_iri_validation

    disable_iri_validation()  # JupyterLab imports nbformat too
    from npubook.batch.notebooks import get_or_create_workbook

    if not importlib.util.find_spec("jupyterlab"):
        raise NpubookError("this needs JupyterLab; install npubook with its extra, as in `pip install '.[lab]'`")
    outputs, url_path = options["outputs"], "/lab"
    if name:
        request = read_request([name], None, config, versions)
        if not request.requested_names:
            request.exit_command()
        (spelling, api), config_path = request.requested_names[0], str(request.workspace.path or "")
        parameters = {"api": spelling, "version": request.versions[0].name, "config": config_path, "device": device}
        url_path += "/tree/" + quote(outputs.get_relative_path(get_or_create_workbook(outputs, api, parameters)))
    outputs.root.mkdir(parents=True, exist_ok=True)
    _run_server(outputs.root, url_path, options["port"], not options["no_browser"])


def _run_server(root_directory: Path, url_path: str, port: int, open_browser: bool) -> None:
    """Serve `root_directory` with JupyterLab on loopback, with a random token and the start page `url_path`."""
    from jupyterlab.labapp import LabApp

    settings = {
        "ServerApp.ip": "127.0.0.1",
        "ServerApp.port": port,
        "ServerApp.root_dir": root_directory,
        "ServerApp.allow_root": True,  # NPU hosts are mostly containers with no other user
        "ServerApp.open_browser": open_browser,
        "LabApp.default_url": url_path,
        # The user's own Jupyter configuration could otherwise turn authentication off.
        "ServerApp.identity_provider_class": "jupyter_server.auth.identity.IdentityProvider",
        "IdentityProvider.token": (token := f"t{secrets.token_hex(24)}"),
        # These make the links between the pages work.
        "ContentsManager.files_handler_class": "npubook.cli.lab_files.ReportFileHandler",
        "LabApp.extra_labextensions_path": Path(__file__).with_name("lab_extensions"),
        # These would contact other hosts for news, updates and extensions.
        "LabApp.news_url": None,
        "LabApp.check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
        "LabApp.extension_manager": "readonly",
    }
    server = LabApp.initialize_server([f"--{key}={value}" for key, value in settings.items()])
    server.web_app.settings["page_config_hook"] = _disable_announcements
    click.echo(f"JupyterLab is at http://127.0.0.1:{server.port}{url_path}?token={token}")
    server.start()


def _disable_announcements(_: object, config: dict[str, Any]) -> dict[str, Any]:
    """Return JupyterLab's page `config` with the announcements extension disabled."""
    extension = "@jupyterlab/apputils-extension:announcements"
    return config | {"disabledExtensions": [*config["disabledExtensions"], extension]}
