"""Pages and commands that combine apps."""
