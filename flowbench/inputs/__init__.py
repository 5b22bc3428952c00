"""What users bring: samples, media, tables and options."""
