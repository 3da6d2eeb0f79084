"""The ArrayVariableStore, which holds a bundle's weights."""
