"""Write a new bug's folder, a new workbook, or a draft for upstream."""
