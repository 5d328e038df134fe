"""Reinforcement learning: training a residual policy with stable-baselines3, and saving it."""
