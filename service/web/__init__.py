"""The HTTP server: the JSON API and the HTML pages."""
