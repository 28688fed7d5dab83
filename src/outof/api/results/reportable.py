"""`report()`, which fits, comparisons, posteriors and many outcomes share."""

from pathlib import Path

from outof.report.files import Target


class Reportable:
    def report(self, path: Target, level: float | None = None) -> Path:
        """Write one self-contained HTML page: the finding, tables, plots, checks, methods and the call.

        Args:
            level: Of the intervals; by default 0.95, or the level that the result was made with.
        """
        from outof.api.reports import write_report

        return write_report(self, path, level)
