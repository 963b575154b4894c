"""Functions from a table to an Altair chart.

Give a channel as its class, such as `alt.Y2("high:Q")`. Altair searches its whole schema for a
bare string or an `alt.value`, which takes longer than the rest of the layer.
"""
