"""`vmap`: one program for all the rows of a batch."""
