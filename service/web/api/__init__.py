"""The JSON API. Each view validates its request, calls the service and builds a response."""
