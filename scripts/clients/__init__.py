"""Each `check_` function here takes the URL of a server that has the default model and the key."""
