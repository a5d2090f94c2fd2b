"""What a back end gets besides its target file, a module or a package for each."""
