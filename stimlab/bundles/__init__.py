"""Read a bundle, score its file again, and compare the results."""
