"""The front ends: each reads one kind of source model into functions, weights and resources."""
