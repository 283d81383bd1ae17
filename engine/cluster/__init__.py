"""One model on several servers, which Ray places and restarts."""
