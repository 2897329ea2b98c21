"""One adapter per framework. Only workers import them, by the entry points in pyproject.toml."""
