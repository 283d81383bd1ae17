"""`foreword serve`: the sockets, and the order in which their work reaches the learner."""
