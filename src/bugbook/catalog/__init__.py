"""Find bugs and notebooks, and read a bug's folder. Nothing here imports torch."""
