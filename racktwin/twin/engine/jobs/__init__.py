"""The batch scheduler and its jobs, inference, and the states of servers. `event_loop` is the way in."""
