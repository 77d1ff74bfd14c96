"""Run detectors over subjects in worker processes, and confirm what they suspect."""
