"""From executed notebooks to static pages."""

import bugbook.notebook  # noqa: F401  before nbconvert, for what it keeps nbformat from loading
