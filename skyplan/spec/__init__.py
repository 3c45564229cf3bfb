"""From YAML files to what the user wants."""
