"""The dashboard: a read-only page over the client, served on loopback."""
