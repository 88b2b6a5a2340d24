"""An operator that is known only by its definition file and by its golden function, which gives the answers."""
