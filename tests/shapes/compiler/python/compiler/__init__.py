STATE = "upstream"
