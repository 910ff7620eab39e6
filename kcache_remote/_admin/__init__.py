"""Care of a store: what the commands that list, check, trim and move entries do."""
