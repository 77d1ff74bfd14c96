"""What the notebook of a bug report calls: `Workbook`, `%%repro`, and their cards and plots."""
