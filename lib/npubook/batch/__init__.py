"""Running many notebooks through papermill, each in its own process."""

import sys


def disable_iri_validation() -> None:
    """Block the import of `rfc3987_syntax`. Call it before importing nbformat or `npubook.batch.notebooks`.

    If JupyterLab has installed that package, importing nbformat builds its grammar, which takes a second.
    It only validates IRIs, and the notebook schema has none.
    """
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
