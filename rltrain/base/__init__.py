"""What every floor may use: errors, plain records, state, files and compilation."""
