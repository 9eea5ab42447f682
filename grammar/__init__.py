"""The grammar of the .frac language, as package data."""
