"""Everything that touches a database. Nothing here knows of graphs."""
