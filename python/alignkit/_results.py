"""Where the pickles that version 0.1.0 wrote look for the results' classes."""

from alignkit._generated.results import *  # noqa: F403
