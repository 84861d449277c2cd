"""The work of the family's commands: trained models, from files to files."""
