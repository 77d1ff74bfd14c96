"""Tell the user what is going on."""

import sys

from tqdm import tqdm


def say(message: str) -> None:
    """Print a line on stderr, above any progress bar."""
    tqdm.write(message, file=sys.stderr)
