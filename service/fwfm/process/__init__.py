"""`fwfm serve`'s processes: a supervisor, which deals out connections, its workers, and a loader."""
