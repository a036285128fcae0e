"""Reading tables and targets, and holding encoded rows. Nothing here knows a model."""
