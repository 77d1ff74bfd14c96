"""Look for each bug's siblings: in torch's own operators, and in a user's. See docs/hunting.md."""
