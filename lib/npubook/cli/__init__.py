"""The `npubook` command. Each command imports what it needs when it runs, so that start-up stays short."""

import io
import sys
from typing import IO, Any

import click

from npubook.cli import apply, bundle, campaign, cluster, exec, forecast, inspect, lab, note, run, runs, setup, status
from npubook.cli.options import EXIT_BAD_INPUT, print_error
from npubook.errors import NpubookError


class _CommandGroup(click.Group):
    """The root command. It writes UTF-8, and reports an expected error as one line with exit code 2."""

    def invoke(self, ctx: click.Context) -> Any:
        """Run the subcommand with UTF-8 output; print an `NpubookError` or `OSError` and exit with `EXIT_BAD_INPUT`.

        A `BrokenPipeError` propagates.
        """
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="surrogateescape")
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (NpubookError, OSError) as error:
            print_error(str(error))
            ctx.exit(EXIT_BAD_INPUT)


@click.group(cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="npubook")
@click.option("--error-file", type=click.File("a"), hidden=True)
def main(error_file: IO[str] | None) -> None:
    """From a PyTorch API name to the evidence and the issue for an Ascend API-consistency task."""


for command in (
    *(run.run, status.status, note.note, campaign.campaign, lab.lab),
    *(inspect.source, inspect.sites, inspect.docs, forecast.forecast),
    *(setup.init, setup.doctor, bundle.bundle, bundle.import_results, runs.runs, apply.apply),
    *(exec.execute_script, cluster.scheduler, cluster.worker),
):
    command.short_help = str(command.help).partition("\n")[0]  # click would truncate it
    main.add_command(command)
