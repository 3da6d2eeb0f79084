"""Google's network units. Importing this registers them."""

from . import convolution, feed_forward, pairwise, recurrent

__all__ = ["convolution", "feed_forward", "pairwise", "recurrent"]
