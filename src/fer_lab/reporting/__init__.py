"""Figures, tables and HTML reports of runs, comparisons and audits."""
