"""One folder per bug. docs/adding-a-bug.md says what goes in it."""
