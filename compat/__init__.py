"""The drop-in for Google's DRAGNN converter, behind the `dragnn-converter` command."""
