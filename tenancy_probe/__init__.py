"""Probes that measure an engine or a gateway from outside, and a simulated engine to aim them at."""
