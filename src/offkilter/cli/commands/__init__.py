"""One module a command, holding a function of the same name. Heavy imports go inside that function."""
