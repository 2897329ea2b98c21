"""Cases are plain data: they can be sent to a worker, stored, shrunk and replayed."""
