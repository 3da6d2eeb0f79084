"""The Luigi tasks: one for each stage, in a chain that ends in `Convert`."""
