"""Generalised linear models on arrays: families, flexible terms, cross-products and fits."""
