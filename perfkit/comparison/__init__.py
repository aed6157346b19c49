"""Is one thing faster than another, and what differs between them?"""
