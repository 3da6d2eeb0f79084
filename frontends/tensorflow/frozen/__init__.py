"""Frozen graphs: one GraphDef that holds both the program and its weights."""
