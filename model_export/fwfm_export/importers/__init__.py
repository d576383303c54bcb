"""Models trained elsewhere, turned into bundles."""
