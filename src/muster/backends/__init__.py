"""The one interface to the outside: objects, logs and commands in running containers."""
