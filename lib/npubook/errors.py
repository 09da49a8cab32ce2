"""The errors that npubook reports to its user as one line."""


class NpubookError(Exception):
    """An error in the input or on the host. The message names the cause and, where known, the fix."""


class UnreadableFileError(NpubookError):
    """A file that a tree lists cannot be read, such as a blob that a partial clone lacks."""
