"""From executed notebooks to static pages."""

import bugbook.batch  # noqa: F401  before nbconvert, for what it keeps nbformat from loading
