"""The structured IR, its analyses and passes, and the guards that select a program."""
