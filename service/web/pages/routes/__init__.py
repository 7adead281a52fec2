"""The routes of the pages, one module for each subject. They call the same services as the API."""
