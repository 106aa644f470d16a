"""Keys, the config that gateways should serve, and the reconciler that makes them serve it."""
