"""The registry of measures, and their aggregation over words and spans."""
