"""Several runs side by side: their names, their paired samples, tables and figures."""
