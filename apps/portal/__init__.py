"""Pages and commands that combine apps, with no rules of their own."""
