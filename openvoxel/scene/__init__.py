"""The scene folder and the Scene object: the one place that runs stages and stores results."""
