"""The fitted state, and its saved forms: netCDF files and pickles."""
