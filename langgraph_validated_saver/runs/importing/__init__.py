"""Bringing a thread of another saver into our tables: on request, or at its first run."""
