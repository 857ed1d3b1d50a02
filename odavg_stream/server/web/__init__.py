"""The HTTP side of the server: guards, the JSON API and the pages."""
