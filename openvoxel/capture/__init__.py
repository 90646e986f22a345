"""What users bring, as views with poses."""
