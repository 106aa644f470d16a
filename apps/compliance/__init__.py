"""Keeping isolation true after go-live, and showing it: recurring tasks, release reviews and evidence packs."""
