"""Measures which weights a comparison would notice, if they were wrong.

A tensor is exercised by a call if noise of the tensor's own size would move an output by ten
tolerances. That movement is called the tensor's effect.
"""
