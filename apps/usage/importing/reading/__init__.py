"""Turns a file of any size into rows, holding one at a time. No message here quotes the file's text."""
