"""Watches branches over time: replays every case at each head, and bisects what changed."""
