"""Turn pasted text into a script, its claim, a verdict and a comment."""
