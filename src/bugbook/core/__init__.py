"""Records, the catalog of bugs, versioned files and errors. Nothing here imports torch."""
