"""Run notebooks through papermill, each in a process of its own."""
