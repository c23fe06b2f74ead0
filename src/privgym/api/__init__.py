"""The public functions, with a module for each subject. `privgym` itself exports them."""
