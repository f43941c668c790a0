"""A user's own run: its folder, defaults and report."""
