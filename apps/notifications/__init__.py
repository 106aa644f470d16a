"""The inbox and the outbox. Every later app, accounts included, tells people of events through it."""
