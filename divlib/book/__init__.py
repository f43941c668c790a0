"""What the notebooks share, and the book's build."""
