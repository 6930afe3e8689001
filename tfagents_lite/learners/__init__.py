"""Learners feed an algorithm's update from rollouts, a replay buffer or an offline dataset."""
