"""The live engine: lookups, gradients, steps, admission and eviction, on one rank or several."""
