"""The test of independent mechanisms: `fit`, its methods and its results."""
