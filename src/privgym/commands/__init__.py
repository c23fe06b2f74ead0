"""The commands of `privgym`. Each imports what is slow only when it runs."""
