"""Many scenes, spread over the workers of a Dask cluster."""
