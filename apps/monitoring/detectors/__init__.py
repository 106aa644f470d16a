"""What deserves an alert. These are pure functions: `watching` fetches what they judge."""
