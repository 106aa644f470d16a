"""The format of an evidence pack, and its verification, which needs no installation."""
