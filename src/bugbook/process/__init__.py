"""Run child processes: their limits, their confinement, and warm starts."""
