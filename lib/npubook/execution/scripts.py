"""Runs a user's script as its interpreter would, without the isolation and the instrumentation of a test run."""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from npubook.errors import NpubookError
from npubook.execution.runner import count_required_cards
from npubook.runtime.device_names import REHEARSAL_NOTICE
from npubook.runtime.launcher import devices
from npubook.runtime.launcher.devices import DeviceSelection
from npubook.workspace.interpreter import Interpreter


def describe_device(selection: DeviceSelection, has_cann_sources: bool) -> str:
    """Return one line that names the device of `selection`; for the rehearsal device, also what its forecast lacks."""
    if selection.device != "rehearsal":
        reason = f" (the NPU is unusable: {selection.problem})" if selection.problem else ""
        return f"[npubook] Device: {selection.device} {selection.details.get('device_name', '')}".rstrip() + reason
    if not selection.emulated_family:
        return f"{REHEARSAL_NOTICE} It emulates no hardware family; choose one with --emulate."
    if not selection.rules_digest:
        limit = "only from torch_npu's own rules: it lacks those of the operators (set `op_plugin:` and `cann:`)"
    elif not has_cann_sources:
        limit = "from op-plugin's source: it lacks CANN's dtype and rank limits (set `cann:`)"
    else:
        limit = "from the sources of op-plugin and CANN: it lacks the NPU's numerics, memory limits and speed"
    return f"{REHEARSAL_NOTICE} It is a forecast of {selection.emulated_family} {limit}."


def replace_process(
    interpreter: Interpreter, selection: DeviceSelection, script: str, arguments: Sequence[str]
) -> NoReturn:
    """Replace this process by `interpreter`, running `script` with `arguments` on the device of `selection`.

    The script thereby has the streams, the signals and the exit code of the command. It gets as many devices as it
    declares, and holds their locks until it exits. Raises `NpubookError` if the host has fewer.
    """
    card_count = count_required_cards(Path(script).read_text("utf-8", "replace")) if os.path.isfile(script) else 1
    if 0 < len(selection.cards) < card_count:
        raise NpubookError(f"{script} needs {card_count} devices, and this host has {len(selection.cards)}")
    variables = {name: os.environ[name] for name in ["PYTHONWARNINGS"] if name in os.environ} | {**selection.variables}
    if selection.device == "rehearsal" and card_count > 1:
        variables[devices.REHEARSAL_CARDS_VARIABLE] = str(card_count)
    with devices.lock_devices(selection.device, selection.cards, card_count, keep_on_exec=True) as locked_ids:
        if locked_ids:
            variables[devices.VISIBILITY_VARIABLES[selection.device]] = locked_ids
        command = interpreter.build_command([script, *arguments], _format_shell_commands(variables))
        sys.stdout.flush()
        sys.stderr.flush()
        os.execvp(command[0], command)


def _format_shell_commands(variables: Mapping[str, str]) -> list[str]:
    """Return the commands that restore the working directory and export `variables`, prepending to PYTHONPATH."""
    suffixes = {"PYTHONPATH": '"${PYTHONPATH:+:$PYTHONPATH}"'}
    exports = [f"export {name}={shlex.quote(value)}{suffixes.get(name, '')}" for name, value in variables.items()]
    return [f"cd {shlex.quote(os.getcwd())}", *exports]
