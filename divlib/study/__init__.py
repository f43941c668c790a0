"""The two papers, run again."""
