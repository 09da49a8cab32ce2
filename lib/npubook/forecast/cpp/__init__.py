"""The C++ front end of the readers of op-plugin and CANN: tokens, syntax tree, parsers and top-level scan."""
