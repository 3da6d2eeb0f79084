"""Rewrites a MasterSpec for Google's runtime, which picks its code by the builder's name."""

from .loop import Transformer, transform

__all__ = ["Transformer", "transform"]
