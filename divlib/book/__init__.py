"""What the notebooks call, and the book's build."""
