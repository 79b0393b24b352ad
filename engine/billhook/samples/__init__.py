"""Read users' files into batches of model inputs, with labels."""
