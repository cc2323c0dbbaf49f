"""Learners built from other learners."""
