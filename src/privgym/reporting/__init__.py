"""The report of a benchmark or of one run: a page that works offline, CSV files and PDF figures."""
