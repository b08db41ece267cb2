"""What keeps a pile of resources alive. No code of the program runs while that is worked out."""
