"""From pasted text to a report folder, and from that to a draft for upstream."""
