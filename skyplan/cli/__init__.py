"""The commands: parse, call the API, render. Each imports the engine only when it runs."""
