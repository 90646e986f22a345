"""Many scenes, or the model jobs of one, spread over the workers of a Dask cluster."""
