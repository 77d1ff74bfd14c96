"""From executed notebooks to static pages."""
