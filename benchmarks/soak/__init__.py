"""Kills every process of a doubled installation in turn, under traffic, and checks what must still hold."""
