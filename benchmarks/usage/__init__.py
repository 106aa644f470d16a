"""How fast usage is stored and read, against PostgreSQL doing the least that it could."""
