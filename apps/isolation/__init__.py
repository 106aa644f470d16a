"""Check runs, and the gate that they keep."""
