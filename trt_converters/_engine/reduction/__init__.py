"""Cutting a model on which the builder fails down to the few nodes that make it fail."""

from .search import Reduced, reduce_failure

__all__ = ["Reduced", "reduce_failure"]
