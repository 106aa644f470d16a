"""From the bytes of a file to typed rows. It needs no database."""
