"""Arrays, dtypes, dispatch, programs and devices: what every other layer stands on."""
