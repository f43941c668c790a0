"""The user's own data: folders, CSV files and .npz files."""
