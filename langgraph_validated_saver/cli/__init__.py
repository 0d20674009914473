"""The `validated-saver` command."""
