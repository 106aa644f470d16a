"""From a spreadsheet to a plan of access requests."""
