"""Groups to the scene map."""
