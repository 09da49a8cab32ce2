"""Serving the pages from JupyterLab so that the links between them work, with authentication still required."""

from pathlib import Path

from jupyter_server.base.handlers import AuthenticatedFileHandler

from npubook.report.html_pages import list_script_sources

_HEAD_BYTE_COUNT = 1024


class ReportFileHandler(AuthenticatedFileHandler):
    """The handler of `/files/`, which lets npubook's pages keep the server's origin.

    Jupyter gives every file an opaque origin, so following a link sends neither the session cookie nor a referrer.
    A page keeps the origin only under a policy that allows no script but npubook's, and no connection, form or frame.
    """

    def set_extra_headers(self, path: str) -> None:
        """Replace the Content-Security-Policy if the file at the URL `path` declares one of npubook's scripts."""
        if not (path.endswith(".html") and self.absolute_path):
            return
        with Path(self.absolute_path).open("rb") as file:
            head = file.read(_HEAD_BYTE_COUNT)
        if source := next((source for source in list_script_sources() if source.encode() in head), None):
            policy = f"default-src 'none'; script-src {source}; style-src 'unsafe-inline'; img-src data:"
            restrictions = "base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
            self.set_header("Content-Security-Policy", f"{policy}; {restrictions}")
