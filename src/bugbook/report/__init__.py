"""What a notebook calls: `Workbook`, and its cards and plots."""
