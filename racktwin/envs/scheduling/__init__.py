"""The scheduling task, with its rule, its MPC and its training settings."""
