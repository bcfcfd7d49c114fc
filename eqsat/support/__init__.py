"""Files, child processes, error messages and tables: what every layer may use."""
