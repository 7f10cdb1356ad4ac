"""Optical flow, camera motion and dense trajectories."""
