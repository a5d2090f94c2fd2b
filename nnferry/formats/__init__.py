"""Facts about a format that both its importer and its exporter need."""
