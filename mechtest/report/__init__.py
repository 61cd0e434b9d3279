"""What every result shares: one table model, its renderings, progress bars and plot helpers."""
