"""The files that commands write: the one rule for them, the record of who wrote them, and CSV."""

from dalsegno.outputs.ledger import Ledger, Writer
from dalsegno.outputs.rule import NEW_JOB, JobOptions, Outputs, require_folder
from dalsegno.outputs.spreadsheet import format_csv

__all__ = ["NEW_JOB", "JobOptions", "Ledger", "Outputs", "Writer", "format_csv", "require_folder"]
