"""A workbook of reproducible PyTorch bugs. docs/reference.md lists what is public."""
