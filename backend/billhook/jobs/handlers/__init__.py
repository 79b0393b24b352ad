"""The functions that run in a job's subprocess. The server never imports them."""
