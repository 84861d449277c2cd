"""Other tools' command lines and configs, translated to ours. Nothing in them is evaluated.

Each launcher's module has `translate(arguments, options)`, which gives one `Translation` for each
run. `running` carries those out through the API.
"""
