"""The commands of `divlib`: options and terminal output, with the work done elsewhere."""
