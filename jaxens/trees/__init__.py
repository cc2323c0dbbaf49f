"""The tree engine, from stumps to full depth."""
