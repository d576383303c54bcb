"""A bundle and its meaning: manifest, value rule, vocabulary and scorer. No HTTP."""
