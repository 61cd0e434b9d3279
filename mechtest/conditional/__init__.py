"""Tests of conditional independence across environments: transportability and HGIC."""

from mechtest.conditional.hierarchical import hgic
from mechtest.conditional.results import HgicResult, TransportabilityResult
from mechtest.conditional.transport import transportability

__all__ = ["HgicResult", "TransportabilityResult", "hgic", "transportability"]
