"""The front end for JAX: StableHLO modules, in a `jax.export` file or inside a SavedModel."""
