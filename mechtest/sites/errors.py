"""The errors of a federated run."""

from mechtest.errors import DataError, MechtestError


class ExchangeError(MechtestError):
    """A plan, summary or request is damaged, or does not belong with the others."""


class DisclosureError(DataError):
    """The site's rules let no summary leave. The message quotes no row."""
