"""Action recognition in low-quality video."""
