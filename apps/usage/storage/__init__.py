"""The SQL that the ORM cannot write: partitions, COPY, and adding to roll-ups in place."""
