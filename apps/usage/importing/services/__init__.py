"""Every write that a person, a command or a job can cause."""
