"""The protocol, and what every algorithm needs: checks, exact sums and hashing."""
