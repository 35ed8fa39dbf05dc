"""Tables whose parts are ordinary tables, each in a session of its own."""
