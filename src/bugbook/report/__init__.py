"""What a notebook shows, and the site that is made from the notebooks."""
