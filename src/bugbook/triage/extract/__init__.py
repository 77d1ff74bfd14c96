"""Take the script out of pasted text. Start at paste.py, which calls the others."""
