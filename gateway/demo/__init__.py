"""`gateway demo`: a motor insurance claim, on a real gateway. story.py is the place to start reading."""
