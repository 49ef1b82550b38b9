"""The bundled models and their recipes."""
