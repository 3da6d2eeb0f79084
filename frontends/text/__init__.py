"""Adds the signature `text` to a model from any front end that has a `tokenizer.json`."""
