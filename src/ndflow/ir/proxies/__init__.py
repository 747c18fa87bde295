"""Python numbers and arrays whose operations emit a structured program."""
