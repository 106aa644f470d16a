"""`backup` and `restore`, for an installation that `up` runs."""
