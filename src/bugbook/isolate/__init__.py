"""Run code in a child process and say how it ended."""
