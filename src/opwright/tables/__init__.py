"""ATB test tables: reading them, running their rows and reporting the outcomes."""
