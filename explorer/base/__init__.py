"""What every part needs: errors and their wording, progress, hashing, clean-up, atomic writes and threads."""
