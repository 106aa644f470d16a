"""Data classes, models, accelerators, pools and their rates."""
