"""The HTTP server and the request validation that the workbench and the inference server share."""
