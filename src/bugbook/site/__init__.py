"""Turn executed notebooks into static pages."""

import bugbook.notebook  # noqa: F401  before nbconvert: it spares nbformat a slow import
