"""Tables, figures, the book and the report on a user's model."""
