"""Questions to a fitted model: its members, out-of-bag estimates, importances and rules."""
