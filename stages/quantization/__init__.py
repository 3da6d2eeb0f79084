"""The quantize stage, which gives each layer the fewest bits that the error budget allows."""
