"""The report and its renderers. A report describes itself, so nothing here needs the suite."""
