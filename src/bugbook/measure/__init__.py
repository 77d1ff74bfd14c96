"""Time and peak memory."""
