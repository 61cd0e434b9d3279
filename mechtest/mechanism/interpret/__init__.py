"""Beyond the p-value: how much bias, where, and how sure. Nothing here reads a row."""
