"""Class labels, their refinement from depth alone, and goals for robots."""
