"""The REST API of the workbench, one module for each resource, and the web UI's static files."""
