"""What every app's pages and API share. It has no models."""
