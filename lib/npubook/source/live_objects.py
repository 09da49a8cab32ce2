"""Requests descriptions of live objects from a version's interpreter."""

from collections.abc import Sequence

from npubook.errors import NpubookError
from npubook.runtime.protocol import INSPECT_OBJECTS, InspectObjectsRequest, ResolvedObject, UnresolvedObject
from npubook.util.redaction import redact_text
from npubook.workspace.interpreter import Interpreter

LiveObjectInfo = ResolvedObject | UnresolvedObject


def inspect_live_objects(interpreter: Interpreter, apis: Sequence[str]) -> dict[str, LiveObjectInfo]:
    """Return a description of each of `apis`, with error messages redacted. Raises `NpubookError` if the task fails."""
    reply = interpreter.run_task(INSPECT_OBJECTS, InspectObjectsRequest(names=list(apis)), 120 + len(apis))
    if reply.problem:
        raise NpubookError(f"inspecting objects in {interpreter.python} failed: {reply.problem}")
    for info in reply.data.values():
        if info["exists"] is False and info["reason"] == "error":
            info["error"] = redact_text(info["error"], {str(interpreter.installation.prefix): "<env>"})
    return dict(reply.data)
