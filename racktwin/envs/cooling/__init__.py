"""The cooling task, with its rule and its MPC."""
