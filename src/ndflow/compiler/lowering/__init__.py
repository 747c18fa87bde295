"""From a program's instructions to statements, in which a view is only an offset and strides."""
