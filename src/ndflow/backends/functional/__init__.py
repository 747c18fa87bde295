"""What the back ends share. Their arrays are values, which never change, and ndflow's are memory.

Start at `protocol` (what a back end provides), then `storages` (an array that holds a value) and
`functionalize` (views, writes, branches and loops as functions of values).
"""
