"""Passes that rewrite a structured program in place."""
