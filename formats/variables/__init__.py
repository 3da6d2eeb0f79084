"""DRAGNN's ArrayVariableStore, the format in which a bundle holds its weights."""
