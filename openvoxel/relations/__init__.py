"""The up direction, the shapes of things, and how they lie to each other."""
