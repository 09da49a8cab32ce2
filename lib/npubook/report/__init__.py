"""Rendering records as Markdown, HTML and spreadsheets. The Chinese text is in `templates/`."""
