"""One small protocol for each model role, and its adapters."""
