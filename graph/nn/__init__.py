"""The building blocks of neural networks, written once in primitives for every front end.

Each is a function of a builder, values and plain arguments, and knows no framework. Axes may be
negative, and operands that can never fit together raise `ShapeError`.
"""
