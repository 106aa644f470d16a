"""The inventory: tenants, members, grants, cache sharing and the placement policy."""
