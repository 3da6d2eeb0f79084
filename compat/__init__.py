"""The drop-in for Google's DRAGNN converter, behind the `dragnn-converter` command.

`converter` runs a conversion. `compilers` and `cells` (with `flow/`) handle the components that
are compiled. `lookups`, `variables` and `term_maps` work out what Google's runtime will read, and
refuse what it would. `output` replaces the output folder.
"""
