"""Raw values to ids, by one rule for training and serving."""
