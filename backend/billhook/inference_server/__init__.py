"""`billhook host`: serves models and their pipelines over HTTP."""
