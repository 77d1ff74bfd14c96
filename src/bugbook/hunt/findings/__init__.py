"""What a hunt or a check found, as records, text and files."""
