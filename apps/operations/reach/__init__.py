"""Who could reach a model on a given day, and on whose word."""
