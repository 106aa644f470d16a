"""Gateway logs, their roll-ups, and the charts and costs read from those."""
