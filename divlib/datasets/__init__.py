"""Readers, downloads, augmentation and corruptions."""
