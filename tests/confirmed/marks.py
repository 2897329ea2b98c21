"""What a test shows, and where. Arguments are literals, since they are read from the source."""

import pytest

shows = pytest.mark.shows
unpublished = pytest.mark.unpublished
simulated = pytest.mark.simulated


def seen_in(library, *releases):
    """Skip the test unless the installed release of `library` is one of these."""
    installed = library.__version__.partition("+")[0]
    reason = f"seen in {library.__name__} {', '.join(releases)}, and this is {installed}"
    return pytest.mark.skipif(installed not in releases, reason=reason)
