"""Per-pixel mixtures of Gaussians."""
