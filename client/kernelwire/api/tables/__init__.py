"""Tables, whose rules are on the server: these only send the steps of its `Tables` service."""
