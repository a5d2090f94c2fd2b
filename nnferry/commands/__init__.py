"""One module a command: it parses, calls the API and prints. It imports late, so that `--help` stays quick."""
