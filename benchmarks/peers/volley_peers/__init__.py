"""Times a suite on Volley and its peers. The `volley` binary makes the data and checks answers."""
