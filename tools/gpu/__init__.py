"""`make gpu` runs all that needs a real GPU, in short steps. See docs/real-gpus.md."""
