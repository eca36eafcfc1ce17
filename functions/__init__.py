"""The app's own code: its workflows and their rules."""
