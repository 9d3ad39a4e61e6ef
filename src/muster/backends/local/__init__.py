"""Objects in SQLite, and a runner that turns Pod objects into processes."""
