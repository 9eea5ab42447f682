"""The bundled examples, as package data."""
