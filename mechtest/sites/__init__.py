"""The default test for sites that cannot share their rows.

A coordinator writes a `plan`, each site calls `summarize` on its own rows, and the coordinator
passes the summaries to `combine`. All that travels is JSON.
"""

from mechtest.sites.coordinator import combine, fit_pooled
from mechtest.sites.files import DisclosureError, ExchangeError
from mechtest.sites.plans import Plan, plan
from mechtest.sites.requests import NextRound, Request
from mechtest.sites.site import summarize
from mechtest.sites.summaries import Summary

__all__ = [
    "DisclosureError",
    "ExchangeError",
    "NextRound",
    "Plan",
    "Request",
    "Summary",
    "combine",
    "fit_pooled",
    "plan",
    "summarize",
]
