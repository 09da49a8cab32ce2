"""From a PyTorch API name to the evidence and the issue for an Ascend API-consistency task."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from npubook.campaign.overview import Overview
    from npubook.errors import NpubookError
    from npubook.model.record import Record, load_record
    from npubook.report import show
    from npubook.workflow.investigation import Investigation
    from npubook.workflow.issue import Issue

__all__ = ["Investigation", "Issue", "NpubookError", "Overview", "Record", "load_record", "show"]

# Imported on first use, to keep the start-up time of commands short.
_EXPORT_MODULES = {
    "Investigation": "workflow.investigation",
    "Issue": "workflow.issue",
    "NpubookError": "errors",
    "Overview": "campaign.overview",
    "Record": "model.record",
    "load_record": "model.record",
}


def __getattr__(name: str) -> Any:
    """Import and return the public object `name` on first access."""
    if name == "show":
        return importlib.import_module("npubook.report.show")
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'npubook' has no attribute {name!r}")
    return getattr(importlib.import_module(f"npubook.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
