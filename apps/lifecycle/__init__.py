"""Work that crosses apps: provision, rotate, suspend, offboard."""
