"""What pages and the API make of a stored run."""
