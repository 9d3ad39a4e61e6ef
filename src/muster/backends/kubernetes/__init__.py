"""The backend that talks to a Kubernetes API server."""
