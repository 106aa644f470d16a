"""Takes from each kind of row the few facts that are counted, and leaves the rest behind."""
