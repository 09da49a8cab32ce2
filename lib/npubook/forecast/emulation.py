"""Derives the options of the rehearsal device from the workspace."""

from npubook.forecast.device_rules import ensure_rules_file
from npubook.runtime.launcher.devices import RehearsalOptions
from npubook.workspace.versions import Version


def get_rehearsal_options(version: Version) -> RehearsalOptions:
    """Return what the rehearsal device of `version` refuses and emulates."""
    settings = version.workspace_settings
    family = settings.emulated_family
    return RehearsalOptions(settings.rehearsal_refuses, family, ensure_rules_file(version, family) if family else None)
