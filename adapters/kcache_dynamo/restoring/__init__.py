"""Turns an entry back into what Dynamo would have made."""
