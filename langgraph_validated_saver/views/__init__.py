"""How threads and values read to a person. The command and the page share it."""
