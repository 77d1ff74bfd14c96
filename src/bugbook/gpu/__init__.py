"""`make gpu`: all that needs real hardware, in short steps. See docs/real-gpus.md."""
