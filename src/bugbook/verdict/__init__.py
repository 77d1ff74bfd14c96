"""Run a repro, judge how it ended, and put that into words."""
