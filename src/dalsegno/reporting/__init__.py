"""One self-contained HTML page about one run or several."""

from dalsegno.reporting.page import write_report

__all__ = ["write_report"]
