"""Makes up inputs: valid ones, at the scale that the model works at."""
