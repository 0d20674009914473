"""Programs built on the saver. They are not part of the installed package."""
