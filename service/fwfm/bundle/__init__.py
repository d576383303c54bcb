"""A bundle on disk: its manifest, its files, and the checks that they belong together."""
