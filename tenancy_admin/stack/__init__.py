"""The embedded installation: real servers from conda-forge, and the supervisor that runs them."""
