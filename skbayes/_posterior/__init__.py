"""Everything computed from a model and its draws. Nothing here knows the sampler."""
