"""People, their roles, API tokens and notifications."""
