"""StableHLO's ops, a family to a module. The op table imports every module here."""
