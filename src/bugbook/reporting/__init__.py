"""Kept for the notebooks that import `bugbook.reporting.notebook`."""
