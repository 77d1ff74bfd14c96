"""What any package may need: errors, files, the host, and text that is safe to share."""
