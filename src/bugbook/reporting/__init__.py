"""Turn a reader's own bug into a report folder, and a report into a draft for upstream."""
