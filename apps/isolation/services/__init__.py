"""No grant goes live unchecked: `gate.open_if_checked` keeps that promise."""
